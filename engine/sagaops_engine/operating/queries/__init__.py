"""Instances and rows as operators get them, and the sets and filters that find them."""
