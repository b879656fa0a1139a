"""What an action would do to a set, and the frozen list of targets that a run then works through."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from threading import Event
from typing import Any, TypeAlias, cast

from msgspec.structs import replace

from sagaops_engine.errors import InputError
from sagaops_engine.operating.acting import Operation, describe, rehearse, require_reason
from sagaops_engine.operating.actions import IRREVERSIBLE, ROLLBACKS, Actable, Action, ActionName, Target
from sagaops_engine.operating.commands import command_for
from sagaops_engine.operating.consequences import Verdict
from sagaops_engine.operating.desk import Desk
from sagaops_engine.operating.paging import require_count
from sagaops_engine.operating.runs import BATCH, PATIENCE, TIMEOUT, TOLERANCE, Pace, Progress, Run
from sagaops_engine.operating.sets import LazySet
from sagaops_engine.operating.wording import counted
from sagaops_engine.store.operating.snapshot import Snapshot

Selection: TypeAlias = LazySet[Any] | Iterable[Actable | Target]


class Preview:
    """True if there is anything to act on. Sentences come with the number of targets that they are about."""

    def __init__(self, desk: Desk, action: Action, chosen: LazySet[Any] | list[Target], limit: int | None) -> None:
        self._desk, self._chosen, self._limit = desk, chosen, limit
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
        self._warnings: Counter[str] = Counter()
        self._refusals: Counter[str] = Counter()
        for verdicts in _rehearsals(desk, action, chosen):
            for verdict in verdicts:
                self._count(verdict)
            if self.limited:
                break
        if isinstance(chosen, LazySet):
            self._warn_of_absent_paths(chosen)
        if action.payload is not None and self.matched > 1:
            raise InputError("A new payload is for one instance, and more than one was chosen.")

    def _warn_of_absent_paths(self, chosen: LazySet[Any]) -> None:
        """A negated term with a misspelt path leaves nothing out, and a plain one everything."""
        noun = "instance" if chosen.subject == "instances" else "row"
        for path in chosen.absent_paths():
            sentence = f"No {noun} that the rest of the filter matches has the path {path}. Check its spelling."
            self._warnings[sentence] = self.matched

    def _count(self, verdict: Verdict) -> None:
        if len(self.targets) == self._limit:
            self.limited |= verdict.refusal is None
            return
        self.matched += 1
        if verdict.refusal is not None:
            self._refusals[verdict.refusal] += 1
            return
        self.targets.append(replace(verdict.target, expected=verdict.condition))
        self.needs_reason |= verdict.needs_reason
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
        return len(self.targets) if self.action.name in IRREVERSIBLE and len(self.targets) > 1 else None

    @property
    def effects(self) -> list[tuple[str, int]]:
        return self._effects.most_common()

    @property
    def warnings(self) -> list[tuple[str, int]]:
        return self._warnings.most_common()

    @property
    def refusals(self) -> list[tuple[str, int]]:
        return self._refusals.most_common()

    @property
    def command(self) -> str:
        return self.command_with()

    def command_with(self, *, reason: str | None = None, canary: int | None = None, rate: float | None = None) -> str:
        action, masker = self._because(reason), self._desk.masker
        return command_for(action, self._chosen, canary=canary, rate=rate, limit=self._limit, masker=masker)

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
        operation = Operation(self._because(reason), self._description())
        if self.needs_reason:
            require_reason(operation.action)
        return Run(self._desk, operation, self.targets, pace, on_progress, stop or Event()).go()

    def _because(self, reason: str | None) -> Action:
        return replace(self.action, reason=reason) if reason else self.action

    def _description(self) -> str:
        if isinstance(self._chosen, LazySet):
            return self._chosen.filter or f"all {self._chosen.subject}"
        if len(self._chosen) <= 3:
            return ", ".join(map(describe, self._chosen))
        return counted(len(self._chosen), "chosen row" if self._chosen[0].row_id else "chosen instance")


def _rehearsals(desk: Desk, action: Action, chosen: LazySet[Any] | list[Target]) -> Iterator[list[Verdict]]:
    seen: set[object] = set()

    def rehearse_new(snapshot: Snapshot, targets: list[Target]) -> list[Verdict]:
        return rehearse(desk, snapshot, action, list(_distinct(action, targets, seen)))

    if isinstance(chosen, LazySet):
        yield from chosen.target_batches(BATCH, rehearse_new)
        return
    for start in range(0, len(chosen), BATCH):
        with desk.reading() as snapshot:
            verdicts = rehearse_new(snapshot, chosen[start : start + BATCH])
        yield verdicts


def _distinct(action: Action, targets: Iterable[Target], seen: set[object]) -> Iterator[Target]:
    """An action on a whole instance takes it once, however many of its rows were chosen."""
    whole = action.name in (*ROLLBACKS, "retry_stalled")
    for target in targets:
        key = (target.saga, target.correlation_id, None if whole and target.correlation_id else target.row_id)
        if key not in seen:
            seen.add(key)
            yield target


def preview(desk: Desk, action: Action | str, chosen: Selection, limit: int | None) -> Preview:
    if limit is not None:
        require_count(limit, "The limit")
    if not isinstance(chosen, LazySet):
        chosen = [each.aim if isinstance(each, Actable) else each for each in chosen]
        if not all(isinstance(each, Target) for each in chosen):
            raise InputError("A preview takes a set, instances, rows or targets. For ids, use find_many(ids).targets.")
    named = action if isinstance(action, Action) else Action(cast(ActionName, action.replace("-", "_")))
    return Preview(desk, named, chosen if isinstance(chosen, LazySet) else cast(list[Target], chosen), limit)
