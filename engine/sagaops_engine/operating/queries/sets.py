"""Lazy sets of instances and of ledger rows. Narrowing one gives a new one, and only using it reads the ledger."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, Self, TypeVar

from msgspec.structs import replace

from sagaops_engine.errors import NotFoundError
from sagaops_engine.operating.actions.previews import Preview, preview
from sagaops_engine.operating.actions.registry import Action
from sagaops_engine.operating.queries.filters.checking import check, conditions_in
from sagaops_engine.operating.queries.filters.completion import Completion, complete
from sagaops_engine.operating.queries.filters.syntax import Clause, Word, clause_for, parse, to_text
from sagaops_engine.operating.queries.following import Follower
from sagaops_engine.operating.queries.records import LedgerRow, SagaInstance, to_ledger_row, to_saga_instances
from sagaops_engine.operating.queries.sorting import SortedInstances, SortOrder
from sagaops_engine.operating.shared.paging import Count, Page, Window, require_count
from sagaops_engine.operating.shared.session import AmbiguousError, OperatorSession, name_of
from sagaops_engine.operating.shared.targets import Target, TargetSet, Used
from sagaops_engine.operating.shared.wording import listed
from sagaops_engine.store.operating import reading
from sagaops_engine.store.operating.arrivals import is_arrival
from sagaops_engine.store.operating.instance_list import InstanceList
from sagaops_engine.store.operating.json_paths import ANYTHING
from sagaops_engine.store.operating.row_list import RowList
from sagaops_engine.store.operating.screening import Screened
from sagaops_engine.store.operating.searching import Term
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.values.text import to_id

Item = TypeVar("Item", SagaInstance, LedgerRow)

COUNT_CAP = 100_000
_IDS_AT_ONCE, _ITEMS_AT_ONCE = 50_000, 250


def _present(path: str) -> Clause:
    return Clause(Word(path), (Word(ANYTHING),))


def _is_typed_id(clause: Clause) -> bool:
    return clause.field.text == "id" and not (clause.negated or clause.comparison)


class LazySet(TargetSet, Generic[Item]):
    def __init__(self, session: OperatorSession, clauses: Sequence[Clause] = ()) -> None:
        self._session = session
        self._clauses: tuple[Clause, ...] = tuple(clauses)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.filter or 'of all'}>"

    @property
    def filter(self) -> str:
        """The set in the filter language. It is empty if nothing narrows the set."""
        return to_text(self._clauses)

    @property
    def is_whole(self) -> bool:
        """Whether it holds whole sagas: nothing narrows it but the saga, and whether an instance has finished."""
        return all(
            clause.field.text == "saga"
            or (clause.field.text == "is" and conditions_in(self.subject, clause) <= {"active", "finished"})
            for clause in self._clauses
        )

    def asks_for(self, condition: str) -> bool:
        """Whether its filter has `is:condition`, alone or among others, and not negated."""
        return any(condition in conditions_in(self.subject, each) for each in self._clauses if not each.negated)

    def absent_paths(self) -> list[str]:
        """The filter's paths at which nothing that its other terms match has a value. They may be misspelt."""
        with self._session.reading() as snapshot:
            pairs = list(zip(self._clauses, self._terms(snapshot), strict=True))
        others: list[Clause] = [clause for clause, term in pairs if not term.path]
        paths = dict.fromkeys(clause.field.text for clause, term in pairs if term.path)
        if not paths or not type(self)(self._session, others):
            return []
        return [path for path in paths if not type(self)(self._session, (*others, _present(path)))]

    def where(self, text: str) -> Self:
        """Narrows by a filter. A mistake in it raises FilterError at once."""
        clauses: list[Clause] = parse(text)
        with self._session.reading() as snapshot:
            check(snapshot, self.subject, (*self._clauses, *clauses))
        return type(self)(self._session, (*self._clauses, *(clause.unplaced() for clause in clauses)))

    def having(self, field: str, *values: object) -> Self:
        """Narrows by one field of the filter language, to any of the values, which need no quoting."""
        return type(self)(self._session, (*self._clauses, clause_for(field, values)))

    def or_by_alias(self) -> Self:
        """For a search box: if nothing has the id that was typed, the set that takes it for an alias."""
        clauses = [replace(each, field=Word("alias")) if _is_typed_id(each) else each for each in self._clauses]
        by_alias = type(self)(self._session, clauses)
        return by_alias if any(map(_is_typed_id, self._clauses)) and by_alias and not self else self

    def of(self, saga: str | type | None) -> Self:
        return self if saga is None else self.having("saga", name_of(saga))

    def complete(self, text: str, cursor: int | None = None) -> list[Completion]:
        """Ways to go on with a filter that is being typed."""

        with self._session.reading() as snapshot:
            return complete(snapshot, self.subject, text, len(text) if cursor is None else cursor)

    def count(self) -> int:
        with self._session.reading() as snapshot:
            return self.search(snapshot).count(None)

    def capped_count(self, cap: int = COUNT_CAP) -> Count:
        require_count(cap, "The cap")
        with self._session.reading() as snapshot:
            return Count.up_to(cap, self.search(snapshot).count(cap + 1))

    def __bool__(self) -> bool:
        return bool(self.capped_count(1).value)

    def __iter__(self) -> Iterator[Item]:
        """Newest first, in flat memory and short transactions."""
        for ids in self._id_chunks(_ITEMS_AT_ONCE, newest_first=True):
            yield from self._read_now(ids)

    def page(self, limit: int = 50, *, older_than: int | None = None, newer_than: int | None = None) -> Page[Item]:
        """The newest ones, or those next to an item's `cursor`. `older_than=cursor + 1` starts with that item."""
        window = Window(limit, older_than, newer_than)
        with self._session.reading() as snapshot:
            ids = window.cut(self.search(snapshot).ids)
            chunks = (ids.items[start : start + _ITEMS_AT_ONCE] for start in range(0, len(ids.items), _ITEMS_AT_ONCE))
            items = [item for chunk in chunks for item in self.read(snapshot, chunk)]
        return Page(items, ids.has_older, ids.has_newer)

    def preview(self, action: Action | str, *, limit: int | None = None) -> Preview:
        """What the action would do to the set as it is now. The preview's `run` acts on exactly those."""

        return preview(self._session, action, self, limit)

    def targets(self) -> Iterator[Target]:
        """Oldest first."""
        for batch in self.target_batches(_ITEMS_AT_ONCE, lambda _, targets: targets):
            yield from batch

    def target_batches(self, size: int, use: Callable[[Snapshot, list[Target]], Used]) -> Iterator[Used]:
        """What `use` makes of each batch, in the very snapshot in which its targets match."""
        of_rows = self.subject == "rows"
        for ids in self._id_chunks(size, newest_first=False):
            with self._session.reading() as snapshot:
                keys = self.search(snapshot).keys(ids)
                used = use(snapshot, [Target(saga, name, key if of_rows else None) for key, saga, name in keys])
            yield used

    def _terms(self, snapshot: Snapshot) -> list[Term]:
        return check(snapshot, self.subject, self._clauses)

    def _read_now(self, ids: Sequence[int]) -> list[Item]:
        with self._session.reading() as snapshot:
            return self.read(snapshot, ids)

    def _id_chunks(self, size: int, *, newest_first: bool) -> Iterator[list[int]]:
        beyond, limit = None, size
        while True:
            with self._session.reading() as snapshot:
                ids = self.search(snapshot).ids(limit, beyond=beyond, newest_first=newest_first)
            yield from (ids[start : start + size] for start in range(0, len(ids), size))
            if len(ids) < limit:
                return
            beyond, limit = ids[-1], _IDS_AT_ONCE

    @abstractmethod
    def search(self, snapshot: Snapshot) -> Screened[Any]: ...

    @abstractmethod
    def read(self, snapshot: Snapshot, ids: Sequence[int]) -> list[Item]:
        """Those of the ids that still match, newest first."""


class InstanceSet(LazySet[SagaInstance]):
    """Instances of sagas and process managers. One is here as soon as it has an event."""

    subject = "instances"

    def __iter__(self) -> Iterator[SagaInstance]:
        """One that a worker first takes meanwhile moves down the list, and must not come twice."""
        arrived: set[Target] = set()
        for ids in self._id_chunks(_ITEMS_AT_ONCE, newest_first=True):
            found = [instance for instance in self._read_now(ids) if instance.as_target not in arrived]
            if is_arrival(ids[0]):
                arrived.update(instance.as_target for instance in found)
            yield from found

    def sorted_by(self, order: SortOrder) -> SortedInstances:
        """The same instances, with the nearest `deadline` or the longest `idle` first."""
        return SortedInstances(self._session, self._terms, self.read, order)

    def in_state(self, state: str, *others: str) -> Self:
        return self.having("state", state, *others)

    def suspended(self) -> Self:
        return self.having("is", "suspended")

    def stalled(self) -> Self:
        return self.having("is", "stalled")

    def retrying(self) -> Self:
        return self.having("is", "retrying")

    def active(self) -> Self:
        return self.having("is", "active")

    def finished(self) -> Self:
        return self.having("is", "finished")

    def stranded(self) -> Self:
        return self.having("is", "stranded")

    def find_by_correlation(self, correlation_id: Any) -> SagaInstance | None:
        """Also finds an id whose only rows were set aside. Raises AmbiguousError if two sagas have it."""
        wanted = to_id(correlation_id)
        with self._session.reading() as snapshot:
            terms = self._terms(snapshot)
            by_saga = [term for term in terms if term.field == "saga"]
            found = [
                stored
                for stored in reading.instances_called(snapshot, wanted)
                if stored.instance.saga in snapshot.workflows and stored.instance.pruned_at is None
                if all((stored.instance.saga in term.values) != term.negated for term in by_saga)
            ]
            if len(by_saga) < len(terms):
                found = self.search(snapshot).read([stored.cursor for stored in found])
            if len(found) > 1:
                raise AmbiguousError(wanted, [stored.instance.saga for stored in found])
            return to_saga_instances(self._session, snapshot, found)[0] if found else None

    def find_by_alias(self, value: Any) -> SagaInstance | None:
        """Raises NotFoundError if more than one instance has an alias with that value."""
        wanted = to_id(value)
        found = self.having("alias", wanted).page().items
        if len(found) > 1:
            holders = listed(f"{each.saga} {each.correlation_id!r}" for each in found)
            raise NotFoundError(f"{wanted!r} is an alias of {holders}. Give the id of the one that you mean.")
        return found[0] if found else None

    def search(self, snapshot: Snapshot) -> Screened[reading.StoredInstance]:
        return Screened(InstanceList, snapshot, self._terms(snapshot))

    def read(self, snapshot: Snapshot, ids: Sequence[int]) -> list[SagaInstance]:
        return to_saga_instances(self._session, snapshot, self.search(snapshot).read(ids))


class RowSet(LazySet[LedgerRow]):
    """Ledger rows of every kind."""

    subject = "rows"

    def follow(self, backlog: int = 0) -> Follower:
        """The rows that are recorded from now on, after the newest `backlog` of those that are there."""

        return Follower(self._session, self.search, self.read, backlog)

    def search(self, snapshot: Snapshot) -> Screened[reading.StoredRow]:
        return Screened(RowList, snapshot, self._terms(snapshot))

    def read(self, snapshot: Snapshot, ids: Sequence[int]) -> list[LedgerRow]:
        return [to_ledger_row(self._session, snapshot, stored) for stored in self.search(snapshot).read(ids)]
