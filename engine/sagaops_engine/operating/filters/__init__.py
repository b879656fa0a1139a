"""Kept until `sagaops.public` imports from the surface."""
