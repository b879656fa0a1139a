"""Walks a directed graph."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

Item = TypeVar("Item", bound=Hashable)


def reached(origins: Iterable[Item], following: Callable[[Item], Iterable[Item]]) -> set[Item]:
    """The origins, and all that follows from them."""
    found = set(origins)
    frontier = list(found)
    while frontier:
        fresh = set(following(frontier.pop())) - found
        found |= fresh
        frontier += fresh
    return found
