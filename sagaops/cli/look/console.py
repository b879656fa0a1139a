"""The command `tui`."""

import sys

from sagaops.cli.exits import UsageError
from sagaops.cli.session import Session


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
    open_console(session)


def has_screen(session: Session) -> bool:
    return session.stdout.is_terminal and sys.stdin.isatty()


def open_console(session: Session) -> None:
    from sagaops.tui import run_tui

    run_tui(session.operator, to_this_ledger=session.next_command)
