"""What an action says before and after it runs."""

from typing import TYPE_CHECKING, Any

from sagaops.cli.act.options import ActionOptions
from sagaops.cli.act.targets import Targets
from sagaops.cli.output.records import record_of
from sagaops.cli.output.streams import Stream, StyledPart
from sagaops.cli.session import Session
from sagaops.presenting.labels import shown_id
from sagaops_engine.values.text import counted

if TYPE_CHECKING:
    from sagaops_engine.operating import Preview, Progress, Target

_COUNTS = ("total", "queued", "done", "failed", "ineligible", "pending", "remaining")
_SAMPLES, _SENTENCES = 4, 8


class ActionReport:
    """What the command line says before and after an action."""

    def __init__(
        self, session: Session, preview: "Preview", aim: Targets, is_one: bool, options: ActionOptions
    ) -> None:
        self._session, self._preview, self._aim, self._options = session, preview, aim, options
        self._one = aim[0] if is_one and isinstance(aim, list) else None
        self._verb = preview.action.name.replace("_", "-")
        self._was_previewed, self._told_obstacles = False, set[str]()

    def question(self) -> str:
        return f"{self._verb.capitalize()} {self._subject()}?"

    def tally(self, progress: "Progress") -> str:
        is_retry = self._preview.action.on_targets.is_retry
        counts = {
            "recovered" if is_retry else "done": progress.done,
            "failed again" if is_retry else "failed": progress.failed,
            "no longer eligible": progress.ineligible,
            "queued": progress.pending,
        }
        return ", ".join(f"{count:,} {words}" for words, count in counts.items() if count) or "none taken"

    def _subject(self) -> str:
        if operation := self._preview.action.options.get("operation"):
            return f"{len(self._preview.targets):,} of the {self._preview.matched:,} in operation {operation}"
        if self._one:
            return _name(self._one)
        aim = self._aim
        of_rows = aim[0].row_id if isinstance(aim, list) else aim.subject == "rows"
        return counted(len(self._preview.targets), "row" if of_rows else "instance")

    def nothing_to_do(self) -> None:
        stderr, preview = self._session.stderr, self._preview
        self._for_programs(None)
        if not preview.matched:
            which = "No ids were given" if isinstance(self._aim, list) else f"Nothing matches {self._aim.filter}"
            stderr.prose(f"{which}, so there is nothing to {self._verb}.")
            self._warnings(stderr)
        elif self._one:
            stderr.refusal(f"{_name(self._one)}: {preview.refusals[0][0]}")
        else:
            stderr.refusal(f"{self._verb} applies to nothing that was chosen.")
            _counted_sentences(stderr, preview.refusals, "quiet")

    def dry_run(self) -> None:
        if not self._for_programs(None):
            self.preview(self._session.stdout)
            self._session.stderr.line("This was a dry run. Nothing was changed.")

    def preview(self, out: Stream) -> None:
        preview, self._was_previewed = self._preview, True
        narrowed = "" if isinstance(self._aim, list) else f" matching {self._aim.filter}"
        out.prose(f"{self._verb.capitalize()} {self._subject()}{narrowed}", "strong")
        if self._one:
            out.prose(preview.effects[0][0], "", "  ")
            self._warnings(out)
        else:
            self._of_set(out)
        self.obstacles()

    def _of_set(self, out: Stream) -> None:
        preview = self._preview
        workflows, first = self._session.operator.sagas(), preview.targets[:_SAMPLES]
        names = [(each.saga in workflows and shown_id(each.correlation_id)) or f"row {each.row_id}" for each in first]
        more = len(preview.targets) - len(names)
        out.prose(", ".join(names) + (f" and {more:,} more" if more else ""), "quiet", "  ")
        _counted_sentences(out, preview.effects, "")
        for title, sentences, tone in (
            ("Warnings:", preview.warnings, "warning"),
            ("Left out:", preview.refusals, "quiet"),
        ):
            if sentences:
                out.line((title, tone))
                _counted_sentences(out, sentences, tone)
        if preview.limited:
            out.line(("More match, and --limit leaves them out.", "quiet"))

    def _warnings(self, out: Stream) -> None:
        for sentence, _ in self._preview.warnings:
            out.warning(sentence)

    def obstacles(self, *others: str | None) -> None:
        for obstacle in (*self._preview.obstacles, *others):
            if obstacle and obstacle not in self._told_obstacles:
                self._told_obstacles.add(obstacle)
                self._session.stderr.warning(obstacle)

    def outcome(self, progress: "Progress") -> None:
        if self._one:
            self._outcome_of_one(self._one, progress)
        elif not self._for_programs(progress):
            untouched = f", {progress.remaining:,} untouched" if progress.remaining else ""
            tone = "bad" if progress.failed else "good" if progress.complete else "warning"
            title = f"Operation {progress.operation_id}" if progress.operation_id else "Not begun"
            self._session.stdout.prose(f"{title}: {self.tally(progress)}{untouched}.", tone)
        self._afterword(progress)

    def _outcome_of_one(self, target: "Target", progress: "Progress") -> None:
        session, out = self._session, self._session.stdout
        is_known = progress.ineligible or (self._options.wait and not progress.pending)
        outcomes = session.operator.outcomes(progress.operation_id) if is_known and progress.operation_id else ()
        outcome = next(iter(outcomes), None)
        detail = outcome and outcome.detail
        is_for_people = not self._for_programs(progress, outcome=outcome and outcome.outcome, detail=detail or None)
        if progress.ineligible:
            return session.stderr.refusal(f"{_name(target)}: {detail or 'It has just changed.'}")
        if is_for_people and progress.queued:
            effect = "" if self._was_previewed else self._preview.effects[0][0]
            out.prose(f"{self._verb} {_name(target)}. {detail or effect}".strip(), "", _verdict(progress))
        if not self._was_previewed:
            self._warnings(session.stderr)
        return None

    def _afterword(self, progress: "Progress") -> None:
        session, stderr = self._session, self._session.stderr
        if progress.halted:
            go_on = f" {self._how_to_go_on(progress)}" if progress.remaining and not progress.failed else ""
            stderr.prose(progress.halted + go_on, "", ("Halted: ", "bad"))
        if progress.pending:
            self.obstacles(progress.obstacle)
        if self._one and progress.failed and self._one.row_id:
            session.suggest("For the whole error", "events", "--row", self._one.row_id)
        elif self._one and progress.failed:
            session.suggest_why(self._one.saga, self._one.correlation_id)
        elif not self._one and progress.operation_id and (progress.pending or progress.failed or progress.ineligible):
            purpose = "Queued work is not done until a worker runs it. " * bool(progress.pending) + "For each outcome"
            session.suggest(purpose, "audit", progress.operation_id)

    def cut_short(self, progress: "Progress", error: Exception) -> None:
        self._for_programs(progress, halted=str(error))
        done = f"{progress.queued:,} of {progress.total:,} were taken, as operation {progress.operation_id}."
        self._session.stderr.error(f"{error}\n{done} {self._how_to_go_on(progress)}".rstrip())

    def _how_to_go_on(self, progress: "Progress") -> str:
        if not progress.remaining:
            return ""
        within = " within a day" if self._preview.action.on_targets.adds_up else ""
        return f"Run the same command{within} to finish the rest."

    def _for_programs(self, progress: "Progress | None", **others: Any) -> bool:
        preview, one = self._preview, self._one
        untouched = dict.fromkeys(_COUNTS, 0) | {"total": len(preview.targets), "remaining": len(preview.targets)}
        sentences = {
            name: [{"text": text, "count": count} for text, count in getattr(preview, name)]
            for name in ("effects", "warnings", "refusals")
        }
        return self._session.results.one(
            {
                "action": self._verb,
                **(record_of(one, ("saga", "correlation_id", "row_id")) if one else {}),
                "dry_run": self._options.dry_run,
                "operation_id": progress and progress.operation_id,
                "matched": preview.matched,
                **(record_of(progress, _COUNTS) if progress else untouched),
                "halted": progress and progress.halted,
                **sentences,
                "obstacles": preview.obstacles,
                **others,
            }
        )


def _verdict(progress: "Progress") -> StyledPart:
    if progress.pending:
        return "Queued: ", "busy"
    return ("Failed: ", "bad") if progress.failed else ("Done: ", "good")


def _name(target: "Target") -> str:
    instance = f"{target.saga} {shown_id(target.correlation_id)}".strip()
    return instance if target.row_id is None else f"row {target.row_id}" + (f" of {target.saga}" * bool(target.saga))


def _counted_sentences(out: Stream, sentences: list[tuple[str, int]], tone: str) -> None:
    width = max((len(f"{count:,}") for _, count in sentences), default=0)
    for sentence, count in sentences[:_SENTENCES]:
        out.prose(sentence, tone, f"  {count:>{width},}  ")
    if rest := sentences[_SENTENCES:]:
        out.line((f"  {sum(count for _, count in rest):>{width},}  Others. --dry-run --json lists them all.", "quiet"))
