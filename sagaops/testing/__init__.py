"""Tools for testing an application's own sagas, on the real engine and a temporary ledger."""

from sagaops.testing.harness import Harness
from sagaops.testing.orders import MAX_EVENTS, Arrival, OrderError, try_every_order

__all__ = ["MAX_EVENTS", "Arrival", "Harness", "OrderError", "try_every_order"]
