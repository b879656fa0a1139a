"""The command `tui`."""

import os
import sys
from functools import partial
from pathlib import Path

from sagaops.cli import configuration
from sagaops.cli.exits import UsageError
from sagaops.cli.session import Session, Shared
from sagaops_engine.values import program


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
        raise UsageError(f"The console needs a terminal. Without one, try: {program.name} status")
    open_console(session)


def has_screen(session: Session) -> bool:
    return session.stdout.is_terminal and sys.stdin.isatty()


def open_console(session: Session) -> None:
    from sagaops.tui import ConsoleApp, run_tui

    current: Session | None = session
    while current:
        with current:
            profile = current.profile
            others = [name for name in configuration.profile_names(Path.cwd()) if name != profile]
            profiles = {name: partial(open_profile, session.shared, name) for name in others}
            app = ConsoleApp(current.operator, spell_command=current.next_command, profile=profile, profiles=profiles)
            current = run_tui(app)


def open_profile(first: Shared, name: str) -> Session:
    """A session whose ledger has answered. Of the first command line it keeps only --read-only."""
    # SAGAOPS_DB would otherwise win over the profile's own db, and the switch would go nowhere.
    db = configuration.load(Path.cwd(), name).db if os.environ.get("SAGAOPS_DB") else None
    session = Session(Shared(db=db, profile=name, read_only=first.read_only))
    try:
        session.operator.sagas()
    except BaseException:
        session.close()
        raise
    return session
