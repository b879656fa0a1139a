"""The public base class of sagas: the engine's, with diagrams."""

from sagaops_engine.definitions import saga


class Saga(saga.Saga, abstract=True):
    """A long-running workflow. A subclass is checked when it is defined, unless it says `abstract=True`."""
