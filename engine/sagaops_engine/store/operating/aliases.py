"""Reads aliases, and the events that wait for one. Masked values can be neither read nor searched for."""

from collections.abc import Sequence

from sqlalchemy import BigInteger, false, func, literal, or_, select, true, update

from sagaops_engine.decisions.aliases import key_prefix
from sagaops_engine.decisions.rows import UNADDRESSED, Discard, Row, Status
from sagaops_engine.store.operating.planning import along, unindexed
from sagaops_engine.store.operating.searching import LAST_CHARACTER, Condition, Lane, Test
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.store.records import detail_text
from sagaops_engine.store.schema import aliases, instances, ledger
from sagaops_engine.values.text import MASK

IS_UNCLAIMED = (
    (ledger.c.correlation_id == UNADDRESSED)
    & ledger.c.settled_at.is_(None)
    & unindexed(ledger.c.stalls_at).is_not(None)
)
"""An event that a worker has parked, because no instance has its alias yet."""


def shown_value(snapshot: Snapshot, saga: str, name: str, value: str, is_copy: bool = False) -> str:
    """It is masked as the copy of a secret, or if it would be under the alias's name or at its place in a payload."""
    if is_copy and snapshot.masker.hides_copies:
        return MASK
    rules = snapshot.outline(saga).correlations.values()
    keys = [name, *(key for rule in rules if rule.alias == name for key in (rule.path or "").split("."))]
    return MASK if any(snapshot.masker.mask({key: value}) != {key: value} for key in keys) else value


def aliases_of(
    snapshot: Snapshot, saga: str, correlation_id: str, limit: int, since_run: int = 0
) -> list[tuple[str, str]]:
    """Names and values."""
    its = (aliases.c.correlation_id == correlation_id, aliases.c.saga == saga, aliases.c.run >= since_run)
    found = snapshot.all(select(*aliases.c["name", "value", "is_secret"]).where(*its).limit(limit))
    return sorted((name, shown_value(snapshot, saga, name, value, is_copy)) for name, value, is_copy in found)


def holders(snapshot: Snapshot, value: str) -> list[tuple[str, str]]:
    """The saga and id of each instance that has an alias with this value."""
    is_bound = unindexed(aliases.c.correlation_id).is_not(None)
    query = select(*aliases.c["saga", "name", "correlation_id", "is_secret"]).where(aliases.c.value == value, is_bound)
    found = snapshot.all(query)
    return sorted(
        {(saga, by) for saga, name, by, copy in found if shown_value(snapshot, saga, name, value, copy) == value}
    )


def _searchable_names(snapshot: Snapshot, value: str) -> list[tuple[str, str]]:
    """The saga and name of each alias that events are addressed to."""
    outlines = (outline for versions in snapshot.versions.values() for outline in versions)
    names = {(each.name, rule.alias) for each in outlines for rule in each.correlations.values() if rule.alias}
    return sorted((saga, name) for saga, name in names if shown_value(snapshot, saga, name, value) == value)


def _ranges_awaiting(snapshot: Snapshot, value: str) -> list[Test]:
    prefixes = [(saga, key_prefix(name, value)) for saga, name in _searchable_names(snapshot, value)]
    is_no_copy = snapshot.dialect.json_text(ledger.c.detail, ("alias", "is_secret")).is_(None)
    return [
        (ledger.c.correlation_id == UNADDRESSED)
        & (ledger.c.saga == saga)
        & (ledger.c.key > prefix)
        & (ledger.c.key < prefix + LAST_CHARACTER)
        & (is_no_copy if snapshot.masker.hides_copies else true())
        for saga, prefix in prefixes
    ]


def ids_awaiting(snapshot: Snapshot, value: str, limit: int) -> Sequence[int]:
    """Of the events that wait for an alias with this value."""
    query = select(ledger.c.id).where(unindexed(ledger.c.settled_at).is_(None)).limit(limit)
    return [each for within in _ranges_awaiting(snapshot, value) for each in snapshot.column(query.where(within))]


def instances_with_alias(snapshot: Snapshot, value: str) -> Condition:
    keys = [(instances.c.saga == saga) & (instances.c.correlation_id == id) for saga, id in holders(snapshot, value)]
    return Condition(or_(false(), *keys), lambda: [*map(Lane, keys)])


def rows_with_alias(snapshot: Snapshot, value: str) -> Condition:
    """Events that are addressed to the value, whether they still wait or have reached its present holder."""
    has_value = snapshot.dialect.json_text(ledger.c.detail, ("alias", "value")) == value
    held = [(ledger.c.saga == saga) & (ledger.c.correlation_id == id) for saga, id in holders(snapshot, value)]
    ranges = [*_ranges_awaiting(snapshot, value), *held]
    return Condition(has_value & or_(false(), *ranges), lambda: [*map(Lane, ranges)])


def count_unclaimed(snapshot: Snapshot, saga: str, limit: int) -> tuple[int, int]:
    """How many of a saga's events wait for an alias, up to `limit`, and how many of those are stalled."""
    if not any(rule.alias for outline in snapshot.versions.get(saga, ()) for rule in outline.correlations.values()):
        return 0, 0
    rows = along(select(ledger.c.stalls_at), ledger, "open").where(IS_UNCLAIMED, ledger.c.saga == saga)
    found = rows.limit(literal(limit, BigInteger)).subquery()
    count, stalled = snapshot.all(select(func.count(), func.count().filter(found.c.stalls_at <= snapshot.now)))[0]
    return count, stalled


def skip_unclaimed(snapshot: Snapshot, row: Row) -> bool:
    """False if an instance has claimed it meanwhile."""
    skipped = {"status": Status.DISCARDED, "reason": Discard.SKIPPED, "settled_at": snapshot.now}
    statement = update(ledger).where(ledger.c.id == row.id, unindexed(ledger.c.correlation_id) == UNADDRESSED)
    statement = statement.where(unindexed(ledger.c.settled_at).is_(None))
    changes = statement.values(**skipped, due_at=None, stalls_at=None, detail=detail_text(row))
    return bool(snapshot.connection.execute(changes).rowcount)
