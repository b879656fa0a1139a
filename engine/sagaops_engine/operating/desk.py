"""Kept until `sagaops.public` imports from the surface."""

from sagaops_engine.operating.shared.session import AmbiguousError

__all__ = ["AmbiguousError"]
