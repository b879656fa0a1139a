"""What an action would do to a set, and the frozen list of targets that a run then works through."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from threading import Event
from typing import TypeAlias, cast

from msgspec.structs import replace

from sagaops_engine.errors import InputError
from sagaops_engine.operating.actions.base import TargetAction, Verdict
from sagaops_engine.operating.actions.bulk import BATCH, PATIENCE, TIMEOUT, TOLERANCE, BulkRun, Pace, Progress
from sagaops_engine.operating.actions.commands import command_for
from sagaops_engine.operating.actions.methods import Actable
from sagaops_engine.operating.actions.performing import Operation, describe
from sagaops_engine.operating.actions.registry import Action, ActionName
from sagaops_engine.operating.shared.command_lines import CommandLine, option
from sagaops_engine.operating.shared.paging import optional_count
from sagaops_engine.operating.shared.session import OperatorSession
from sagaops_engine.operating.shared.targets import Target, TargetSet
from sagaops_engine.store.operating import audit_trail
from sagaops_engine.store.operating.hiding import without_secrets_of
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.values.text import counted, digest
from sagaops_engine.values.times import MINUTE

PreviewInput: TypeAlias = TargetSet | Iterable[Actable | Target]

_TIME_TO_FINISH = 24 * 60 * MINUTE
"""After this long, the command of an unfinished run counts as a new one."""


class Preview:
    """True if there is anything to act on. Sentences come with the number of targets that they are about."""

    def __init__(
        self, session: OperatorSession, action: Action, chosen: TargetSet | list[Target], limit: int | None
    ) -> None:
        self._session, self._chosen, self._limit = session, chosen, limit
        self.action = action
        self.targets: list[Target] = []
        """Those that the action applies to, oldest first, each with the condition that it must still be in."""
        self.matched = 0
        """How many were looked at."""
        self.limited = False
        """Whether the limit left out one that the action applies to."""
        self.needs_reason = False
        """Whether `run` refuses to go without a reason, as it does for the skip of a compensation."""
        self.obstacles: list[str] = []
        self._effects: Counter[str] = Counter()
        self._particulars: str | None = None
        self._warnings: Counter[str] = Counter()
        self._refusals: Counter[str] = Counter()
        self._command_digest = _command_digest(action.on_targets, chosen)
        self._already_taken: dict[tuple[str, str], int] = {}
        if self._command_digest:
            with session.reading() as snapshot:
                since = snapshot.now - _TIME_TO_FINISH
                self._already_taken = audit_trail.taken_by_unfinished(snapshot, self._command_digest, since)
        for verdicts in _dry_runs(session, action.on_targets, chosen):
            for verdict in verdicts:
                self._count(verdict)
            if self.limited:
                break
        if isinstance(chosen, TargetSet):
            self._warn_of_absent_paths(chosen)
        if self.matched > 1 and (single := action.on_targets.option_for_one()):
            raise InputError(f"A new {single} is for one instance, and more than one was chosen.")

    def _warn_of_absent_paths(self, chosen: TargetSet) -> None:
        """A negated term with a misspelt path leaves nothing out, and a plain one everything."""
        noun = "instance" if chosen.subject == "instances" else "row"
        for path in chosen.absent_paths():
            sentence = f"No {noun} that the rest of the filter matches has the path {path}. Check its spelling."
            self._warnings[sentence] = self.matched

    def _count(self, verdict: Verdict) -> None:
        if earlier := self._already_taken.get((verdict.target.saga, verdict.target.correlation_id)):
            verdict.refusal = f"Operation {earlier}, an unfinished run of the same command, has done it already."
        if len(self.targets) == self._limit:
            self.limited |= verdict.refusal is None
            return
        self.matched += 1
        if verdict.refusal is not None:
            self._refusals[verdict.refusal] += 1
            return
        self.targets.append(replace(verdict.target, expected=verdict.condition))
        self.needs_reason |= verdict.needs_reason
        self._particulars = verdict.particulars
        self._effects[verdict.effect or ""] += 1
        for warning in verdict.warnings:
            self._warnings[warning] += 1
        if verdict.obstacle and verdict.obstacle not in self.obstacles:
            self.obstacles.append(verdict.obstacle)

    def __bool__(self) -> bool:
        return bool(self.targets)

    @property
    def count_to_confirm(self) -> int | None:
        """The number that a person must type to go ahead: that of the targets, if several cannot be taken back."""
        return len(self.targets) if self.action.handler.is_final and len(self.targets) > 1 else None

    @property
    def effects(self) -> list[tuple[str, int]]:
        if len(self.targets) == 1 and self._particulars:
            return [(f"{effect} {self._particulars}", 1) for effect in self._effects]
        return self._effects.most_common()

    @property
    def warnings(self) -> list[tuple[str, int]]:
        return self._warnings.most_common()

    @property
    def refusals(self) -> list[tuple[str, int]]:
        return self._refusals.most_common()

    @property
    def command(self) -> str:
        return str(self.command_line())

    def command_line(
        self, *, reason: str | None = None, canary: int | None = None, rate: float | None = None
    ) -> CommandLine:
        pace = [*option("--canary", canary), *option("--rate", rate and f"{rate:g}"), *option("--limit", self._limit)]
        return command_for(self.action.because(reason), self._chosen, *pace, masker=self._session.masker)

    def run(
        self,
        *,
        canary: int | None = None,
        rate: float | None = None,
        wait: bool = False,
        on_progress: Callable[[Progress], object] | None = None,
        stop: Event | None = None,
        reason: str | None = None,
        timeout: float = TIMEOUT,
        patience: float = PATIENCE,
        tolerance: float = TOLERANCE,
    ) -> Progress:
        """Acts on the targets, in short transactions. See `Pace` for the options."""
        pace = Pace(canary, rate, wait, timeout, patience, tolerance)
        operation = self._operation(self.action.because(reason))
        if self.needs_reason:
            operation.action.require_reason()
        return BulkRun(self._session, operation, self.targets, pace, on_progress, stop or Event()).run()

    def _operation(self, action: Action) -> Operation:
        """Each instance shows the reason masked by its own secrets alone, so those of the others must go now."""
        typed = masked = action.reason
        if typed and len(keys := [*dict.fromkeys((each.saga, each.correlation_id) for each in self.targets)]) > 1:
            with self._session.with_masking().reading() as snapshot:
                masked = without_secrets_of(snapshot, typed, keys)
        # A short secret, such as a PIN, may match a ticket's number by chance. Only an erasure must forget the text.
        unmasked = typed if masked != typed and action.name != "erase" else None
        return Operation(action.because(masked).on_targets, self._description(), self._command_digest, unmasked)

    def _description(self) -> str:
        if isinstance(self._chosen, TargetSet):
            return self._chosen.filter or f"all {self._chosen.subject}"
        if len(self._chosen) <= 3:
            return ", ".join(map(describe, self._chosen))
        return counted(len(self._chosen), "chosen row" if self._chosen[0].row_id else "chosen instance")


def _command_digest(action: TargetAction, chosen: TargetSet | list[Target]) -> str | None:
    """It is the same when a command is run again. Ids are left out, since a piped list may be shorter by then."""
    if not action.adds_up or (isinstance(chosen, list) and len(chosen) == 1):
        return None
    return digest(action.name, action.audit_detail() or "", chosen.filter if isinstance(chosen, TargetSet) else "ids")


def _dry_runs(
    session: OperatorSession, action: TargetAction, chosen: TargetSet | list[Target]
) -> Iterator[list[Verdict]]:
    seen: set[object] = set()

    def dry_run_new(snapshot: Snapshot, targets: list[Target]) -> list[Verdict]:
        return action.decide(snapshot, list(_distinct(action, targets, seen)), for_real=False)

    if isinstance(chosen, TargetSet):
        yield from chosen.target_batches(BATCH, dry_run_new)
        return
    for start in range(0, len(chosen), BATCH):
        with session.reading() as snapshot:
            verdicts = dry_run_new(snapshot, chosen[start : start + BATCH])
        yield verdicts


def _distinct(action: TargetAction, targets: Iterable[Target], seen: set[object]) -> Iterator[Target]:
    """An action on a whole instance takes it once, however many of its rows were chosen."""
    whole = action.is_on_whole_instance
    for target in targets:
        key = (target.saga, target.correlation_id, None if whole and target.correlation_id else target.row_id)
        if key not in seen:
            seen.add(key)
            yield target


def preview(session: OperatorSession, action: Action | str, chosen: PreviewInput, limit: int | None) -> Preview:
    if not isinstance(chosen, TargetSet):
        chosen = [each.as_target if isinstance(each, Actable) else each for each in chosen]
        if not all(isinstance(each, Target) for each in chosen):
            raise InputError("A preview takes a set, instances, rows or targets. For ids, use find_many(ids).targets.")
    named = action if isinstance(action, Action) else Action(cast(ActionName, action.replace("-", "_")))
    return Preview(session, named, chosen, optional_count(limit, "The limit"))
