"""Asks the person at the terminal before a command goes ahead."""

import sys

from sagaops.cli.exits import UsageError
from sagaops.cli.session import Session


def can_ask(session: Session) -> bool:
    return sys.stdin.isatty() and session.stderr.is_terminal


def ask(session: Session, question: str, count: int | None = None) -> bool:
    """With a `count`, only typing that number is a yes. Without a terminal it raises, since nobody can agree."""
    stderr = session.stderr
    if not can_ask(session):
        raise UsageError("There is no terminal to ask on, so nothing was changed. To go ahead, add --yes.")
    choices = "[y/N]" if count is None else f"This cannot be undone. To go ahead, type {count}:"
    stderr.write(f"{question} {choices} ")
    stderr.flush()
    try:
        answer = sys.stdin.readline()
    except KeyboardInterrupt:
        answer = ""
    if not answer:
        stderr.line()
    agreed = answer.strip().lower() in (("y", "yes") if count is None else (str(count), f"{count:,}"))
    if not agreed:
        stderr.line("Nothing was changed.")
    return agreed
