"""Pages by key, so that one costs the same anywhere in a list and new rows do not shift it."""

from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from msgspec import Struct

from sagaops_engine.errors import InputError

Listed = TypeVar("Listed")


class Page(Struct, Generic[Listed], frozen=True):
    items: list[Listed]
    """Newest first."""
    has_older: bool
    has_newer: bool


class Window(Struct, frozen=True):
    limit: int
    older_than: int | None = None
    newer_than: int | None = None

    def __post_init__(self) -> None:
        require_count(self.limit, "A page's limit")
        for cursor in (self.older_than, self.newer_than):
            if cursor is not None and (type(cursor) is not int or cursor < 0):
                raise InputError(f"A page lies next to an item's cursor, which is a whole number, not {cursor!r:.40}.")
        if self.older_than is not None and self.newer_than is not None:
            raise InputError("A page lies to one side of a cursor. Give older_than or newer_than.")

    def cut(self, fetch: Callable[[int, int | None, bool], Sequence[Listed]]) -> Page[Listed]:
        """`fetch` takes a limit, the cursor to start beyond, and whether to go from new to old."""
        if self.newer_than is None:
            found = fetch(self.limit + 1, self.older_than, True)
            has_newer = self.older_than is not None and bool(fetch(1, self.older_than - 1, False))
            return Page(list(found[: self.limit]), len(found) > self.limit, has_newer)
        found = fetch(self.limit + 1, self.newer_than, False)
        has_older = bool(fetch(1, self.newer_than + 1, True))
        return Page(list(found[: self.limit])[::-1], has_older, len(found) > self.limit)


def require_count(value: object, what: str) -> None:
    if type(value) is not int or not 0 < value < 2**62:
        raise InputError(f"{what} must be a whole number from 1 up, not {value!r:.40}.")


def optional_count(value: int | None, what: str) -> int | None:
    if value is not None:
        require_count(value, what)
    return value


class Count(Struct, frozen=True):
    value: int
    capped: bool = False
    """There are more than `value`."""

    @classmethod
    def up_to(cls, cap: int, found: int) -> "Count":
        return cls(min(found, cap), found > cap)

    def __str__(self) -> str:
        return f"{self.value:,}{'+' if self.capped else ''}"
