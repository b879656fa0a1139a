"""Stored work that meets other code than the code that stored it."""

from copy import copy, deepcopy

from msgspec.structs import replace

from sagaops_engine.decisions.environment import Environment
from sagaops_engine.decisions.instances import Changes, Instance
from sagaops_engine.decisions.kinds import fit_of
from sagaops_engine.decisions.rollback import current_debts
from sagaops_engine.decisions.rows import Kind, Row, own_key
from sagaops_engine.decisions.timing import Fit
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
    for row in filter(None, (*instance.run_first, instance.timer)):
        before, detail = (row.name, copy(row.detail)), row.detail
        if row.kind == Kind.COMPENSATION:
            row.name = renamed.get(row.name, row.name)
        detail.target = detail.target and renamed.get(detail.target, detail.target)
        detail.refused_in = detail.refused_in and renamed.get(detail.refused_in, detail.refused_in)
        if (row.name, detail) != before:
            instance.touch(row)


def as_renamed(instance: Instance, outline: Outline) -> Instance:
    """The instance as a worker with this definition would see it. The one that is given stays as it is stored."""
    if not outline.renamed:
        return instance
    # Renaming changes no waiting event, and there may be very many.
    renamed = deepcopy(replace(instance, waiting=[], changes=Changes()))
    renamed.waiting = instance.waiting
    apply_renames(renamed, outline)
    return renamed


def fit_among_versions(instance: Instance, definition: Outline, event: Row, env: Environment) -> Fit:
    """As `fit_of`, but no event is parked or discarded that another version in use would have a better use for."""
    if (fit := fit_of(instance, definition, event)) is Fit.NOW:
        return fit
    if fit is Fit.UNKNOWN and is_heard_by_no_version(event, env):
        return Fit.LATE
    if fit is Fit.EARLY or fit is Fit.LATE or fit is Fit.STRAGGLER:
        for other in env.routes.versions.get(event.saga, ()):
            if other.fingerprint != env.catalog.fingerprints[event.saga]:
                seen_by_other = as_renamed(instance, other)
                can_judge = instance.finished_at is not None or seen_by_other.state in other.open_states
                other_fit = fit_of(seen_by_other, other, event) if can_judge else fit
                if other_fit is Fit.NOW or (other_fit is Fit.STRAGGLER and fit is Fit.LATE):
                    return Fit.UNKNOWN
                if other_fit is Fit.EARLY:
                    fit = Fit.EARLY
    return fit


def is_heard_by_no_version(event: Row, env: Environment) -> bool:
    """Whether it was routed only for a version that has since gone out of use. No code will come for it."""
    in_use = env.routes.versions.get(event.saga, ())
    return event.detail.from_ledger and not any(event.name in each.steps_for for each in in_use)


def pass_over(instance: Instance, row: Row, lacking: str, env: Environment) -> None:
    """Leaves a row due, for a worker with other code. Workers with this code will not claim it again."""
    if mark_passed_over(row, lacking, env):
        instance.touch(row)
    instance.schedule(row, row.due_at or env.now)


def mark_passed_over(row: Row, lacking: str, env: Environment) -> bool:
    """Adds this code's signature, in place of any that it left earlier. Says whether that changed the row."""
    fingerprint, signatures = env.catalog.fingerprints[row.saga], (row.passed_over_by or "").split()
    signature = env.routes.signature(row.saga, fingerprint)
    if signature in signatures:
        return False
    row.passed_over_by = " ".join([*(each for each in signatures if not each.startswith(fingerprint)), signature])
    row.detail.passed_because = lacking
    return True


def take_up(instance: Instance, row: Row) -> None:
    """This code knows a row that other code passed over, so the row is stranded no longer."""
    row.passed_over_by = None
    row.detail.passed_because = None
    instance.touch(row)
