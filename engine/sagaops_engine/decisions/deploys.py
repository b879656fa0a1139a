"""Stored work that meets other code than the code that stored it."""

from collections.abc import Mapping

from msgspec.structs import replace

from sagaops_engine.decisions.instances import Debt, Instance
from sagaops_engine.decisions.legs import REFUSED_LEG
from sagaops_engine.decisions.rows import Call, Kind, Row, own_key
from sagaops_engine.decisions.situation import Situation
from sagaops_engine.definitions.definition import Definition

RENAMED = "renamed"


def apply_renames(instance: Instance, definition: Definition) -> None:
    renamed, progress = definition.renamed, instance.progress
    if instance.finished_at is not None:
        return
    if instance.state and instance.state in renamed:
        instance.changes.moves += ((instance.state, renamed[instance.state], RENAMED),)
        instance.state = renamed[instance.state]
    # The old names stay, for the workers that still run the old code.
    progress.visited = [*dict.fromkeys(name for old in progress.visited for name in (old, renamed.get(old, old)))]
    if definition.saga_class:
        progress.owed = _renamed_debts(progress.owed, renamed)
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


def _renamed_debts(owed: list[Debt], renamed: Mapping[str, str]) -> list[Debt]:
    """Compensations that have become one owe one run, at the place of the first."""
    by_name: dict[str, Debt] = {}
    for debt in owed:
        if debt.undo:
            name = renamed.get(debt.undo.name, debt.undo.name)
            by_name.setdefault(name, Debt(debt.key, Call(name)))
    return list(by_name.values())


def unknown_part(definition: Definition, row: Row, state: str | None, situation: Situation) -> str | None:
    """What this code lacks to run the row, if anything."""
    if row.calls_command:
        known = row.name in situation.catalog.commands or row.name in definition.commands
        return None if known else f"the command {row.name}"
    if row.kind == Kind.COMPENSATION:
        known = row.name in definition.compensations or row.name == REFUSED_LEG
        return None if known else f"the compensation {row.name}"
    if row.kind == Kind.TIMER:
        return None if row.detail.target in definition.known_states else f"the state {row.detail.target}"
    if row.name not in definition.steps_for:
        return f"the event {row.name}"
    if definition.saga_class and row.detail.tries and (state, row.name) not in definition.step_at:
        return None if row.detail.unroutable else f"a step for {row.name} in the state {state}"
    return None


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
