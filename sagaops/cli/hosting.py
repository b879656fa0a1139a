"""Lets another program, such as Django's `manage.py`, offer the command line as one of its own commands."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple


class Hosting(NamedTuple):
    app: str
    """As module:attribute. It wins over the app and the db of the environment and of `sagaops.toml`."""
    program: tuple[str, ...]
    """The words that begin a suggested command."""


current_hosting: ContextVar[Hosting | None] = ContextVar("sagaops_hosting", default=None)


@contextmanager
def hosted(hosting: Hosting) -> Iterator[None]:
    token = current_hosting.set(hosting)
    try:
        yield
    finally:
        current_hosting.reset(token)
