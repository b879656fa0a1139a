"""The action `restart`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sagaops_engine.decisions import restarts
from sagaops_engine.decisions.aliases import run_addressed
from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.rows import STEP_KINDS, Discard, Kind, Row, Status
from sagaops_engine.definitions.model import CANCELLED, COMPENSATED, COMPENSATING, WORKFLOW_KINDS, DefinitionKind
from sagaops_engine.definitions.outline import Outline
from sagaops_engine.errors import InputError, suggestion
from sagaops_engine.operating.actions.base import NotApplicable, Verdict
from sagaops_engine.operating.actions.on_instances import InstanceAction, require_unchanged
from sagaops_engine.operating.shared.command_lines import option
from sagaops_engine.operating.shared.targets import Target
from sagaops_engine.operating.shared.wording import listed
from sagaops_engine.store.operating import reading
from sagaops_engine.store.operating.audit_trail import OutcomeRule
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.values.masking import Masker


@dataclass(frozen=True)
class Restart(InstanceAction):
    """Queues a new run of a rolled-back instance."""

    replay: Sequence[str] = ()
    """The names of the recorded events that the new run gets again, after its start."""

    is_final, asks_first, is_on_whole_instance = True, True, True
    outcome_rule, comes = OutcomeRule(follows_run=True), "before_row"

    def __post_init__(self) -> None:
        if not (isinstance(self.replay, list | tuple) and all(isinstance(name, str) for name in self.replay)):
            raise InputError('replay takes a list of event names, as in replay=["payment_authorized"].')

    def intervene(self, snapshot: Snapshot, target: Target, instance: Instance) -> Verdict:
        _require_restartable(instance)
        outline = snapshot.outline(instance.saga)
        for name in self.replay:
            if name not in outline.steps_for:
                raise NotApplicable(f"{outline.name} has no step for {name!r}. {suggestion(name, outline.steps_for)}")
        condition = require_unchanged(target, instance)
        history = reading.bare_rows_of(snapshot, [(instance.saga, instance.correlation_id)])
        runs = restarts.split_into_runs(history)
        recorded = _recorded_events(instance, outline, runs, {row.id for row in history})
        if not (starts := recorded.pop(outline.start_event or "", None)):
            raise NotApplicable(f"It has no {outline.start_event} to start from.")
        replayed = [row for name, rows in recorded.items() if name in self.replay for row in rows]
        replayed.sort(key=lambda row: row.id or 0)
        warnings = (*self._event_warnings(outline, recorded), *_repeated_work(outline, runs[-1]))
        request = restarts.request_restart(instance, history, [starts[0], *replayed], snapshot.now, self.stored_reason)
        then = f", and then gets {listed(dict.fromkeys(row.name for row in replayed))} again" if replayed else ""
        effect = f"A new run starts from its {outline.start_event}, under new idempotency keys{then}."
        return Verdict(target, None, condition, request, effect, warnings, queued=True)

    def _event_warnings(self, outline: Outline, recorded: dict[str, list[Row]]) -> Iterator[str]:
        if left_out := [name for name in recorded if name not in self.replay and name in outline.steps_for]:
            yield (
                f"The new run does not get {listed(left_out)}, and a redelivery is a duplicate. "
                "If that still counts, name it with --replay."
            )
        for name in dict.fromkeys(self.replay):
            if name not in recorded and name != outline.start_event:
                yield f"It has had no {name} from outside, so there is none to replay."
            elif any(row.detail.late for row in recorded.get(name, ())):
                yield f"A when_late step has already answered {name}, and may have undone what it stands for."

    def command_options(self, masker: Masker) -> list[str]:
        return [word for name in self.replay for word in option("--replay", name)]

    def audit_detail(self) -> str | None:
        return f"replaying {listed(self.replay)}" if self.replay else None


def _require_restartable(instance: Instance) -> None:
    if instance.kind not in WORKFLOW_KINDS:
        raise NotApplicable("It is a single command, which has no runs. Use replay.")
    if instance.pruned_at is not None:
        raise NotApplicable("It has been pruned, and its start's payload is gone.")
    if instance.is_rolling_back:
        raise NotApplicable("It is still rolling back.")
    if instance.state not in (COMPENSATED, CANCELLED):
        raise NotApplicable("It has not been rolled back.")
    if instance.request:
        raise NotApplicable(f"A request to {instance.request.name} it is already queued.")
    if instance.open_rows:
        raise NotApplicable(f"{instance.open_rows[0].name} came after its end, and must be settled first.")
    if instance.progress.parent:
        raise NotApplicable(
            "It is a child, and its parent has counted it as rolled back. Start the work under a new id."
        )
    if instance.progress.children:
        raise NotApplicable("It has had children, whose ids a new run could not use. Start the work under a new id.")


def _recorded_events(
    instance: Instance, outline: Outline, runs: list[list[Row]], own_ids: set[int | None]
) -> dict[str, list[Row]]:
    """By name, those of the newest run that had any. With `again`, an earlier run was another piece of business."""
    newest = instance.progress.run
    by_run: defaultdict[int, dict[str, list[Row]]] = defaultdict(dict)
    for number, run in enumerate(runs, start=newest + 1 - len(runs)):
        for row in restarts.replayable_events(run, own_ids):
            of_its_name = by_run[run_addressed(instance, row, settled_in=number)].setdefault(row.name, [])
            if not (of_its_name and restarts.holds_its_name(row)):
                of_its_name.append(row)
    numbers = [newest] if outline.again else sorted(by_run)
    return {name: rows for number in numbers for name, rows in by_run[number].items()}


def _repeated_work(outline: Outline, run: list[Row]) -> Iterator[str]:
    """Warns of work that no compensation took back, since a service will not know it again by its key."""
    if tried := [row.name for row in run if row.detail.tries and _never_committed(row)]:
        yield f"{listed(dict.fromkeys(tried))} was tried and never committed. If it had effects, they may happen twice."
    committed = (row for row in run if row.status == Status.PROCESSED and not row.detail.late)
    if lasting := [name for row in committed if (name := _name_if_never_undone(outline, row))]:
        yield f"No compensation undid {listed(dict.fromkeys(lasting))}, so what that did may happen twice."


def _never_committed(row: Row) -> bool:
    is_forward = row.kind in STEP_KINDS or row.kind == Kind.COMMAND
    return is_forward and (row.status == Status.FAILED or row.reason in (Discard.LATE, Discard.SKIPPED))


def _name_if_never_undone(outline: Outline, row: Row) -> str | None:
    if row.kind == Kind.COMMAND:
        return None if row.detail.undo else row.name
    if outline.kind is not DefinitionKind.SAGA or row.kind not in STEP_KINDS:
        return None
    step = outline.step_at.get((row.source, row.trigger))
    called_fail = row.target in (COMPENSATING, COMPENSATED)
    return step.name if step and not (step.compensate or called_fail) else None
