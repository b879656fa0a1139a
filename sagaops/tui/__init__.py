"""The operator console. It stands on the operator API alone."""

from sagaops.tui.app import ConsoleApp
from sagaops_engine.operating.operator import Operator

__all__ = ["ConsoleApp", "run_tui"]


def run_tui(operator: Operator, *, where: str | None = None) -> None:
    """Returns when the user quits. With `where`, it opens on the instances that match that filter."""
    ConsoleApp(operator, where=where).run()
