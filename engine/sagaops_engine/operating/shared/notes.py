"""What operators have left on instances and failure groups for each other."""

from collections.abc import Collection
from datetime import datetime
from typing import Any

from msgspec import Struct

from sagaops_engine.store.operating import handover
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


def _note(snapshot: Snapshot, entry: Any, group: str | None) -> Note:
    return Note(to_datetime(entry.at), entry.actor, snapshot.masker.free_text(entry.reason or ""), group)


def notes_on_groups(snapshot: Snapshot, groups: Collection[str]) -> list[Note]:
    """Oldest first."""
    entries = handover.operations_on_groups(snapshot, groups) if groups else ()
    return [_note(snapshot, each, each.failure) for each in entries if each.action == handover.NOTE]


def notes_on_instance(snapshot: Snapshot, saga: str, correlation_id: str, failure: str | None) -> list[Note]:
    """Its own, and then those of the group that it is failing in."""
    own = [_note(snapshot, each, None) for each in handover.notes_on_instance(snapshot, saga, correlation_id)]
    return own + notes_on_groups(snapshot, [failure] if failure else [])


def current_mutes(snapshot: Snapshot) -> dict[str, Mute]:
    until = handover.muted_until(snapshot)
    entries = handover.operations_on_groups(snapshot, list(until)) if until else ()
    latest = {each.failure: each for each in entries if each.action == handover.MUTE}
    mutes = {}
    for group, end in sorted(until.items()):
        entry = latest.get(group)
        reason = entry and entry.reason and snapshot.masker.free_text(entry.reason)
        mutes[group] = Mute(group, to_datetime(end), entry and entry.actor, reason)
    return mutes
