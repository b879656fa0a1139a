"""Stored work that meets other code than the code that stored it."""

from copy import deepcopy

from msgspec.structs import replace

from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.rollback import current_debts
from sagaops_engine.decisions.rows import Kind, Row, own_key
from sagaops_engine.decisions.situation import Situation
from sagaops_engine.definitions.outline import Outline

RENAMED = "renamed"


def apply_renames(instance: Instance, definition: Outline) -> None:
    renamed, progress = definition.renamed, instance.progress
    if instance.finished_at is not None:
        return
    if instance.state and instance.state in renamed:
        instance.changes.moves += ((instance.state, renamed[instance.state], RENAMED),)
        instance.state = renamed[instance.state]
    # The old names stay, for the workers that still run the old code.
    progress.visited = [*dict.fromkeys(name for old in progress.visited for name in (old, renamed.get(old, old)))]
    progress.owed = current_debts(instance, definition)
    for old, new in renamed.items():
        progress.fired = [mark.replace(own_key(old, ""), own_key(new, "")) for mark in progress.fired]
    for row in instance.open_rows:
        before = (row.name, row.detail)
        if row.kind == Kind.COMPENSATION:
            row.name = renamed.get(row.name, row.name)
        names = {field: getattr(row.detail, field) for field in ("target", "refused_in")}
        row.detail = replace(row.detail, **{field: renamed.get(name, name) for field, name in names.items()})
        if (row.name, row.detail) != before:
            instance.touch(row)


def as_renamed(instance: Instance, outline: Outline) -> Instance:
    """The instance as a worker with this definition would see it. The one that is given stays as it is stored."""
    if not outline.renamed:
        return instance
    copy = deepcopy(instance)
    apply_renames(copy, outline)
    return copy


def pass_over(instance: Instance, row: Row, lacking: str, situation: Situation) -> None:
    """Leaves a row due, for a worker with other code. Workers with this code will not claim it again."""
    fingerprint = situation.catalog.fingerprints[row.saga]
    if fingerprint not in (row.passed_over_by or ""):
        row.passed_over_by = f"{row.passed_over_by or ''} {fingerprint}".strip()
        row.note(passed_because=lacking)
        instance.touch(row)
    instance.schedule(row, row.due_at or situation.now)


def take_up(instance: Instance, row: Row) -> None:
    """This code knows a row that other code passed over, so the row is stranded no longer."""
    row.passed_over_by = None
    row.note(passed_because=None)
    instance.touch(row)
