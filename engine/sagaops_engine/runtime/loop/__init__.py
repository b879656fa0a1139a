"""The parts of a worker's loop: its slots, its timing, its background threads and its shutdown."""
