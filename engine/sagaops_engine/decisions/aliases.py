"""Events that name their instance by an alias. Until one is bound to that value, they wait with no instance."""

import json
import re
from collections.abc import Sequence

from msgspec.structs import replace

from sagaops_engine.decisions.environment import AliasHolder, AliasKey, Environment
from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.publications import Publication, discarded, event_row
from sagaops_engine.decisions.rows import NOBODY, UNADDRESSED, AliasUse, Discard, Row, own_key
from sagaops_engine.values import documents
from sagaops_engine.values.secret_values import KnownValues
from sagaops_engine.values.text import digest
from sagaops_engine.values.times import MINUTE, Micros

STALLED_AFTER: Micros = 15 * MINUTE
"""It is ordinary for a webhook to beat the step that binds its alias, and that step may be retrying."""
UNCLAIMED_AFTER: Micros = 7 * 24 * 60 * MINUTE
_WHOLE_NUMBER = re.compile(r"-?[1-9][0-9]*")


def key_prefix(name: str, value: str) -> str:
    """Of all the rows that wait for one alias, so that the commit which binds it finds them in the ledger's key."""
    return own_key("alias", digest(name, value), "")


def aliased_row(saga: str, name: str, publication: Publication, alias: AliasUse) -> Row:
    """Its key is the same for a redelivery, which is a duplicate even while the event waits."""
    identity = publication.event_id or documents.canonical(publication.payload)
    row = event_row(saga, UNADDRESSED, key_prefix(alias.name, alias.value) + digest(name, identity), name, publication)
    row.detail.alias = alias
    return row


def note_secrets(row: Row, secrets: str | None) -> None:
    """Gives a new event's row the list of the copies in its payload, where its alias may be one."""
    row.detail.secrets = secrets
    if secrets and (alias := row.detail.alias) and KnownValues(documents.decode(secrets)).is_in_alias(alias.value):
        row.detail.alias = replace(alias, is_secret=True)


def delivery_digest(row: Row) -> str | None:
    """The same for each redelivery of an aliased event. None without an event_id, since only that tells one."""
    alias = row.detail.alias
    return digest(row.saga, alias.name, alias.value, row.name, row.event_id) if alias and row.event_id else None


def awaited_alias(row: Row) -> AliasKey | None:
    alias = row.detail.alias
    return (row.saga, alias.name, alias.value) if alias and row.correlation_id == UNADDRESSED else None


def address_to(row: Row, holder: AliasHolder) -> Row:
    assert row.detail.alias
    row.correlation_id, row.key = holder.correlation_id, row.detail.alias.key
    row.detail.alias = replace(row.detail.alias, run=holder.run)
    if holder.is_secret:
        row.detail.alias = replace(row.detail.alias, is_secret=True)
        value, listed = row.detail.alias.value, documents.decode(row.detail.secrets or "[]")
        as_number = [int(value)] if _WHOLE_NUMBER.fullmatch(value) else []
        row.detail.secrets = json.dumps([*listed, value, *as_number], ensure_ascii=False)
    return row


def holder_for(instance: Instance, *, is_secret: bool = False) -> AliasHolder:
    return AliasHolder(instance.correlation_id, instance.progress.run, is_open=True, is_secret=is_secret)


def bind_aliases(instance: Instance, bound: Sequence[tuple[str, str]], env: Environment) -> None:
    """A run that binds an earlier run's alias again also takes over the events that were addressed by it."""
    holder, progress = holder_for(instance), instance.progress
    for alias in bound:
        earlier = env.alias_holders.get((instance.saga, *alias))
        was_its_own = earlier and earlier.correlation_id == holder.correlation_id and earlier.run < holder.run
        is_awaited = holder.run and any(_stale_alias(instance, row) == alias for row in instance.waiting)
        if was_its_own or is_awaited:
            # Noted on the instance, since some of those events may be shelved, or have come while this step ran.
            progress.rebound_aliases += (alias,)
        env.alias_holders[(instance.saga, *alias)] = holder
    instance.changes.aliases += tuple(bound)


def is_for_earlier_run(instance: Instance, event: Row) -> bool:
    return _stale_alias(instance, event) is not None


def run_addressed(instance: Instance, event: Row, settled_in: int) -> int:
    """The run that a settled event was for. One that was late by an earlier run's alias is that run's."""
    alias, was_late = event.detail.alias, event.reason == Discard.LATE or event.detail.late
    return alias.run if alias and was_late and is_for_earlier_run(instance, event) else settled_in


def _stale_alias(instance: Instance, event: Row) -> tuple[str, str] | None:
    """The name and value of the event's alias, if only an earlier run has bound that."""
    alias, progress = event.detail.alias, instance.progress
    if alias is None or alias.run >= progress.run or (alias.name, alias.value) in progress.rebound_aliases:
        return None
    return alias.name, alias.value


def as_unrouted(row: Row) -> Row:
    """What replaces an event whose alias nobody has bound for a week."""
    unrouted = discarded(NOBODY, row.name, Publication(row.name, row.payload or "{}", row.event_id), Discard.UNROUTED)
    unrouted.id, unrouted.recorded_at, unrouted.cause_id = row.id, row.recorded_at, row.cause_id
    unrouted.detail.headers, unrouted.detail.secrets = row.detail.headers, row.detail.secrets
    return unrouted
