"""From ids, as people type them, to instances and targets."""

import unicodedata
from collections.abc import Iterable

from msgspec import Struct

from sagaops_engine.decisions.erasure import id_digest
from sagaops_engine.errors import InputError, NotFoundError
from sagaops_engine.operating.shared.session import is_id
from sagaops_engine.operating.shared.targets import InstanceName, Target
from sagaops_engine.operating.shared.wording import listed, moment
from sagaops_engine.store import erasures
from sagaops_engine.store.operating import aliases, audit_trail, reading
from sagaops_engine.store.operating.near_ids import near_ids
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.values import program
from sagaops_engine.values.text import to_id


class NearMiss(InstanceName, frozen=True):
    """An instance whose id differs only in letter case, in Unicode normal form or in blanks around it."""

    def beside(self, other_id: str) -> str:
        """Its name for a reader who has the other id in view. Two normal forms look the same until they are escaped."""
        own, other = self.correlation_id.lower(), other_id.lower()
        if _is_composed(own) == _is_composed(other):
            return str(self)
        return f"{self.saga} {self.correlation_id!a} (in another Unicode normal form)"


def _is_composed(text: str) -> bool:
    return unicodedata.is_normalized("NFC", text)


class Found(Struct, frozen=True):
    targets: list[Target] = []
    unknown: list[str] = []
    ambiguous: dict[str, list[str]] = {}
    """The sagas that each such id could mean."""


def near_misses(snapshot: Snapshot, correlation_id: str, saga: str | None) -> list[NearMiss]:
    found = reading.sagas_with_ids(snapshot, near_ids(snapshot, correlation_id))
    wanted = [saga] if saga else snapshot.workflows
    return [NearMiss(name, near) for near, names in sorted(found.items()) for name in names if name in wanted]


def not_found(snapshot: Snapshot, correlation_id: str, saga: str | None) -> NotFoundError:
    message = f"There is no instance {correlation_id!r}{f' of {saga}' if saga else ''}."
    for instance in (stored.instance for stored in reading.instances_called(snapshot, correlation_id)):
        if instance.pruned_at is not None:
            message += f" One of {instance.saga} finished as {instance.state}, and has been pruned."
        elif instance.saga in snapshot.workflows:
            message += f" {instance.saga} has one."
        else:
            message += f" {instance.saga} has rows with that id. See: {program.name} events --saga {instance.saga}"
    sagas: dict[str | None, str] = {id_digest(name, correlation_id): name for name in snapshot.workflows}
    for digest, erased_at in erasures.find(snapshot.database, snapshot.connection, sagas).items():
        message += f" One of {sagas[digest]} was erased at {moment(erased_at, snapshot.now)}."
    for row in reading.bare_rows(snapshot, aliases.ids_awaiting(snapshot, correlation_id, 3)).values():
        assert row.detail.alias
        message += (
            f" {row.name} (row {row.id}) has been waiting since {moment(row.recorded_at, snapshot.now)}"
            f" for an instance of {row.saga} with that {row.detail.alias.name}."
        )
    if near := near_misses(snapshot, correlation_id, saga):
        message += f" Did you mean {listed((each.beside(correlation_id) for each in near), 'or')}?"
    return NotFoundError(message)


def find_many(snapshot: Snapshot, ids: Iterable[object], saga: str | None, *, with_pruned: bool = False) -> Found:
    if isinstance(ids, str):
        raise InputError("find_many takes a list of ids. For one, use find.")
    wanted, found = [*dict.fromkeys(map(to_id, ids))], Found()
    owners = reading.sagas_with_ids(snapshot, wanted, with_pruned=with_pruned)
    sagas = [saga] if saga else snapshot.workflows
    for correlation_id in wanted:
        names = [name for name in owners.get(correlation_id, ()) if name in sagas]
        if len(names) > 1:
            found.ambiguous[correlation_id] = names
        elif names:
            found.targets.append(Target(names[0], correlation_id))
        else:
            found.unknown.append(correlation_id)
    return found


def find_rows(snapshot: Snapshot, ids: Iterable[int]) -> Found:
    wanted = [*dict.fromkeys(ids)]
    keys = reading.row_keys(snapshot, [*filter(is_id, wanted)])
    known = {row_id: Target(saga, correlation_id, row_id) for row_id, saga, correlation_id in keys}
    return Found([known[each] for each in wanted if each in known], [str(each) for each in wanted if each not in known])


def action_of(snapshot: Snapshot, operation_id: int) -> str:
    if is_id(operation_id) and (action := audit_trail.action_of(snapshot, operation_id)):
        return action
    raise NotFoundError(f"There is no operation {operation_id!r:.40}. See: {program.name} audit")


def no_such_group(group: str) -> NotFoundError:
    return NotFoundError(f"No row is failing in a group {group!r:.40}. See: {program.name} failures")
