"""Kept until `sagaops.public` imports from the surface."""

from sagaops_engine.operating.queries.sets import InstanceSet, RowSet

__all__ = ["InstanceSet", "RowSet"]
