"""Kept until `sagaops.public` imports from the surface."""

from sagaops_engine.operating.status.health import Thresholds

__all__ = ["Thresholds"]
