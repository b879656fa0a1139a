"""Benchmarks. They are not tests: see docs/performance.md for how to run them."""
