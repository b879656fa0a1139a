"""The parts that views are built from. They know nothing of sagas."""
