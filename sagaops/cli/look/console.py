"""`tui`."""

import sys
from typing import TYPE_CHECKING

from sagaops.cli.exits import UsageError
from sagaops.cli.session import Session

if TYPE_CHECKING:
    from sagaops_engine.operating.operator import Operator


def tui_command(session: Session) -> None:
    """Open the operator's console.

    Examples:
      sagaops tui
      sagaops tui --profile production --read-only
    """
    if session.shared.app:
        session.operator = session.operator_for(session.load_app())
    session.operator.sagas()  # A wrong address gets its plain error here, and not a banner.
    if not has_screen(session):
        raise UsageError("The console needs a terminal. Without one, try: sagaops status")
    open_console(session.operator)


def has_screen(session: Session) -> bool:
    return session.stdout.is_terminal and sys.stdin.isatty()


def open_console(operator: "Operator") -> None:
    from sagaops.tui import run_tui

    run_tui(operator)
