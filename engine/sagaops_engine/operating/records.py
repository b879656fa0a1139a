"""Kept until `sagaops.public` imports from the surface."""

from sagaops_engine.operating.queries.records import LedgerRow, SagaInstance

__all__ = ["LedgerRow", "SagaInstance"]
