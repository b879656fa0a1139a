"""Writes results as tables, JSON and CSV."""
