"""Kept until `sagaops.public` imports from the surface."""

from sagaops_engine.operating.queries.filters.syntax import FilterError

__all__ = ["FilterError"]
