"""How a harness works with a framework that has transactions of its own, as Django has."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext


class Host:
    """This one does nothing. A framework's App gives another from its method `harness_host`."""

    def prepare(self) -> None:
        """Called before the app is turned to the temporary ledger. Its attributes are put back afterwards."""

    def before_running(self) -> None:
        """Called before the harness publishes, or runs what is due."""

    def checkpoint(self) -> AbstractContextManager[Callable[[], None]]:
        """Gives a function that takes the framework's data back to this moment."""
        return nullcontext(lambda: None)
