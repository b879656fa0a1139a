"""What operators have left on instances and failure groups for each other."""

from collections.abc import Collection, Sequence
from datetime import datetime

from msgspec import Struct

from sagaops_engine.store.loading import InstanceKey
from sagaops_engine.store.operating import handover
from sagaops_engine.store.operating.hiding import Sources
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.values.times import to_datetime


class Note(Struct, frozen=True):
    at: datetime
    actor: str
    text: str
    group: str | None = None
    """The failure group that it is on. None for one on an instance."""

    def __str__(self) -> str:
        place = ", on the failure group" if self.group else ""
        return f"{self.text} ({self.actor}, {self.at:%Y-%m-%d %H:%M} UTC{place})"


class Mute(Struct, frozen=True):
    group: str
    until: datetime
    actor: str | None
    """This and `reason` are None once the audit entry has been pruned."""
    reason: str | None

    def __str__(self) -> str:
        by, because = self.actor and f" by {self.actor}", self.reason and f": {self.reason}"
        return f"muted until {self.until:%Y-%m-%d %H:%M} UTC{by or ''}{because or ''}"


def notes_on_groups(snapshot: Snapshot, groups: Collection[str]) -> list[Note]:
    """Oldest first."""
    return [
        Note(to_datetime(each.at), each.actor, snapshot.masker.free_text(each.reason or ""), each.failure)
        for each in handover.operations_on_groups(snapshot, groups)
        if each.action == handover.NOTE
    ]


def notes_on_instances(snapshot: Snapshot, keys: Sequence[InstanceKey]) -> dict[InstanceKey, list[Note]]:
    """Oldest first. One that was left twice, as by a run that was cut short and repeated, comes once."""
    found: dict[InstanceKey, list[Note]] = {key: [] for key in keys}
    stored = handover.notes_on_instances(snapshot, list(found)) if keys else []
    hide = Sources(snapshot).hiders({(saga, correlation_id) for saga, correlation_id, *_ in stored})
    for saga, correlation_id, at, actor, text in stored:
        note = Note(to_datetime(at), actor, hide[saga, correlation_id](text or ""))
        others = [each for each in found[saga, correlation_id] if (each.actor, each.text) != (actor, note.text)]
        found[saga, correlation_id] = [*others, note]
    return found


def current_mutes(snapshot: Snapshot) -> dict[str, Mute]:
    until = handover.muted_until(snapshot)
    entries = handover.operations_on_groups(snapshot, list(until))
    latest = {each.failure: each for each in entries if each.action == handover.MUTE}
    mutes = {}
    for group, end in sorted(until.items()):
        entry = latest.get(group)
        reason = entry and entry.reason and snapshot.masker.free_text(entry.reason)
        mutes[group] = Mute(group, to_datetime(end), entry and entry.actor, reason)
    return mutes
