"""Carries out an action on instances or rows: previews it, asks, runs it and reports."""

import gc
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from sagaops.cli.act import consent, reports
from sagaops.cli.act.options import BulkOptions
from sagaops.cli.act.targets import NamedTargets, Targets, choose_targets
from sagaops.cli.exits import Code, UsageError
from sagaops.cli.interrupts import stopping_on_interrupt
from sagaops.cli.output.progress import progress_bar
from sagaops.cli.selection import InstanceFilter
from sagaops.cli.session import Session
from sagaops_engine import operating
from sagaops_engine.errors import LedgerError

if TYPE_CHECKING:
    from sagaops_engine.operating import Action, ActionName, Preview, Progress

_OBJECTS_BETWEEN_COLLECTIONS = 100_000


@dataclass(frozen=True)
class ActionRequest:
    """What every action on instances or rows takes: which of them, and how."""

    session: Session
    named: NamedTargets
    selection: InstanceFilter
    options: BulkOptions

    def act(self, name: "ActionName", **details: Any) -> Code:
        session, named, options = self.session, self.named, self.options
        options.check(session)
        if options.rate is not None and not 0 < options.rate < math.inf:
            raise UsageError("--rate is a number above zero, such as 200 or 0.5.")
        action = operating.Action(name, options.reason, **details)
        target = choose_targets(session.operator, named, self.selection, with_pruned=action.on_targets.takes_pruned)
        is_one = isinstance(target, list) and len(target) == 1 and "-" not in (named.ids or ())
        if not is_one and (single := action.on_targets.option_for_one()):
            raise UsageError(f"--{single} is for one event. Give one id, or one --row.")
        return ActionRun(session, action, target, is_one, options).carry_out()


class ActionRun:
    def __init__(self, session: Session, action: "Action", target: Targets, is_one: bool, options: BulkOptions) -> None:
        # A batch leaves no cycles, but lives long enough to set off collections that walk every imported module.
        session.callback(gc.set_threshold, *gc.get_threshold())
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        self._session, self._options, self._is_one = session, options, is_one
        self._is_named, self._handler = isinstance(target, list), action.on_targets
        self._preview: Preview = session.operator.preview(action, target, limit=options.limit)
        self._report = reports.ActionReport(session, self._preview, target, is_one, options)
        self._progress: Progress | None = None
        is_unread = is_one and options.yes
        if isinstance(target, list) and is_unread and self._preview and self._handler.comes == "before_row":
            self._preview.targets = target  # Nobody reads this preview, so a step that commits meanwhile is no bar.

    def carry_out(self) -> Code:
        preview, report = self._preview, self._report
        if not preview:
            report.nothing_to_do()
            return Code.REFUSED if preview.matched else Code.DONE
        if self._options.dry_run:
            report.dry_run()
            return Code.DONE
        if preview.needs_reason and not (self._options.reason or "").strip():
            raise UsageError(f"{self._handler.why_reason_is_needed}. Say how, with --reason. Nothing was changed.")
        is_risky = self._handler.is_final and preview.warnings  # A person is asked first, and a script may go ahead.
        if not self._is_one or self._handler.asks_first or (is_risky and consent.can_ask(self._session)):
            report.preview(self._session.stderr)
            if not (self._options.yes or consent.ask(self._session, report.question(), preview.count_to_confirm)):
                return Code.REFUSED
        try:
            progress = self._run()
        except LedgerError as error:
            if not (self._progress and self._progress.queued):
                raise
            report.cut_short(self._progress, error)
            return Code.PARTLY_DONE
        report.outcome(progress)
        return self._code(progress)

    def _run(self) -> "Progress":
        options, stderr = self._options, self._session.stderr
        if options.wait or options.canary:
            self._report.obstacles()
        if self._is_one and not options.wait:
            return self._preview.run()
        with stopping_on_interrupt() as stop, progress_bar(stderr, "", len(self._preview.targets)) as show:

            def tell(progress: "Progress") -> None:
                self._progress = progress
                awaited = progress.pending if options.wait or progress.phase == "canary" else 0
                show(progress.total - progress.remaining - awaited, f"{progress.phase}: {self._report.tally(progress)}")

            return self._preview.run(
                canary=options.canary,
                rate=options.rate,
                wait=options.wait,
                on_progress=tell,
                stop=stop,
                timeout=options.timeout_seconds,
            )

    def _code(self, progress: "Progress") -> Code:
        if progress.ineligible == progress.total:
            return Code.REFUSED
        left_out = self._is_named and self._preview.refusals
        return Code.DONE if progress.complete and not left_out else Code.PARTLY_DONE
