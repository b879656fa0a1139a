"""Makes `error:`, `reason:` and paths search what is shown, so that they cannot find or probe a masked value.

The database knows only the stored text. It finds the candidates, and each is then read, masked and looked at again.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Generic, Protocol, TypeVar

from msgspec.structs import replace

from sagaops_engine.store.operating.hiding import OWN_REASONS, listed_secrets
from sagaops_engine.store.operating.json_paths import may_find_a_copy
from sagaops_engine.store.operating.searching import Term
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.values import documents
from sagaops_engine.values.context_edits import value_at
from sagaops_engine.values.secret_values import KnownValues

_AT_ONCE, _MOST_CANDIDATES = 500, 50_000


class _Listed(Protocol):
    @property
    def cursor(self) -> int: ...


Found = TypeVar("Found", bound=_Listed)


class Listing(Protocol[Found]):
    """What `InstanceList` and `RowList` have in common."""

    def ids(self, limit: int, beyond: int | None = None, newest_first: bool = True) -> list[int]: ...
    def count(self, limit: int | None) -> int: ...
    def read(self, cursors: Sequence[int]) -> list[Found]: ...
    def keys(self, cursors: Sequence[int]) -> Sequence[tuple[int, str, str]]: ...
    def shown_texts(self, field: str, cursors: Sequence[int]) -> Iterator[tuple[int, str | None]]: ...
    def documents(self, term: Term, cursors: Sequence[int]) -> Sequence[tuple[int, str | None, str | None]]: ...


class Screened(Generic[Found]):
    """A listing without those that match only by what is masked. With no such term it adds nothing."""

    def __init__(
        self, listing: Callable[[Snapshot, Sequence[Term]], Listing[Found]], snapshot: Snapshot, terms: Sequence[Term]
    ) -> None:
        self._screens = [
            (term, listing(snapshot, [replace(term, negated=False)]))
            for term in terms
            if (snapshot.masker.is_on and _searches_free_text(term)) or may_find_a_copy(snapshot, term)
        ]
        self._candidates = listing(snapshot, candidate_terms(snapshot, terms))

    def ids(self, limit: int, beyond: int | None = None, newest_first: bool = True) -> list[int]:
        if not self._screens:
            return self._candidates.ids(limit, beyond, newest_first)
        return list(islice(self._walk(limit, beyond, newest_first), limit))

    def count(self, limit: int | None) -> int:
        if not self._screens:
            return self._candidates.count(limit)
        return sum(1 for _ in islice(self._walk(limit or _MOST_CANDIDATES, None, True), limit))

    def read(self, cursors: Sequence[int]) -> list[Found]:
        """Those that still match, newest first."""
        found = self._candidates.read(cursors)
        passing = set(self._passing([each.cursor for each in found]))
        return [each for each in found if each.cursor in passing]

    def keys(self, cursors: Sequence[int]) -> Sequence[tuple[int, str, str]]:
        found = self._candidates.keys(cursors)
        passing = set(self._passing([each[0] for each in found]))
        return [each for each in found if each[0] in passing]

    def _walk(self, wanted: int, beyond: int | None, newest_first: bool) -> Iterator[int]:
        size = min(wanted, _MOST_CANDIDATES)
        while True:
            cursors = self._candidates.ids(size, beyond, newest_first)
            for start in range(0, len(cursors), _AT_ONCE):
                yield from self._passing(cursors[start : start + _AT_ONCE])
            if len(cursors) < size:
                return
            beyond, size = cursors[-1], min(size * 10, _MOST_CANDIDATES)

    def _passing(self, cursors: list[int]) -> list[int]:
        for term, listing in self._screens:
            screen = self._holding if term.path else self._mentioning
            matching = screen(listing, replace(term, negated=False), cursors) if cursors else ()
            cursors = [cursor for cursor in cursors if (cursor in matching) != term.negated]
        return cursors

    def _mentioning(self, listing: Listing[Found], term: Term, cursors: list[int]) -> set[int]:
        sought = [value.lower() for value in term.values]
        texts = listing.shown_texts(term.field, cursors)
        return {cursor for cursor, text in texts if text and any(words in text.lower() for words in sought)}

    def _holding(self, listing: Listing[Found], term: Term, cursors: list[int]) -> set[int]:
        """Those that have the term's value at its path, and not as the copy of a secret."""
        matching = set()
        for cursor, text, listed_in in listing.documents(term, cursors):
            if text and (copies := listed_secrets(listed_in)):
                value = value_at(documents.decode(text), term.path)
                if KnownValues(documents.decode(copies)).hidden_in(value) != value:
                    continue
            matching.add(cursor)
        return matching


def candidate_terms(snapshot: Snapshot, terms: Sequence[Term]) -> list[Term]:
    """In SQL, a negated term on free text would drop those whose secret holds the words, and so give them away."""
    return [term for term in terms if not (term.negated and snapshot.masker.is_on and _searches_free_text(term))]


def _searches_free_text(term: Term) -> bool:
    return term.field == "error" or (term.field == "reason" and any(each not in OWN_REASONS for each in term.values))
