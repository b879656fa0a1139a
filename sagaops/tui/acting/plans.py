"""Previews an action for the confirmation dialog, and runs it."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from threading import Event
from typing import NamedTuple

from rich.console import Group, RenderableType
from rich.text import Text

from sagaops.presenting.labels import shown_id
from sagaops.tui.acting.selection import Selection
from sagaops.tui.pages.layout import hanging
from sagaops.tui.styled_text import MUTED, cut_inside, one_line, prose, words
from sagaops_engine.operating import (
    Action,
    ActionResult,
    CommandLine,
    EventDraft,
    Operator,
    Progress,
    PublishResult,
    command_for,
    option,
)
from sagaops_engine.values.text import counted

_NAMED = 12


class RunOptions(NamedTuple):
    reason: str | None = None
    canary: int | None = None
    rate: float | None = None


class SingleResult(NamedTuple):
    """The result of an action on one target."""

    taken: bool
    message: str
    obstacle: str | None = None


class Plan:
    """A previewed action. Creating one and running it both use the database."""

    size: int
    """How many targets it applies to."""
    forecast: RenderableType
    count_to_confirm: int | None = None
    needed_reason: str | None = None
    """What the reason must say, if one is required."""

    def command(self, options: RunOptions) -> CommandLine:
        raise NotImplementedError

    def run(self, options: RunOptions, report: Callable[[Progress], None], stop: Event) -> Progress | SingleResult:
        raise NotImplementedError


class ActionPlan(Plan):
    """For an action on instances or rows."""

    def __init__(self, operator: Operator, action: Action, selection: Selection) -> None:
        self._operator, self._selection = operator, selection
        chosen = selection.targets()
        self._preview = preview = operator.preview(action, chosen)
        self._can_grow = not isinstance(chosen, list)
        self.size, self.count_to_confirm = len(preview.targets), preview.count_to_confirm
        self.needed_reason = action.handler.needed_reason if preview.needs_reason else None
        gone = selection.marked - len(chosen) if selection.marked and isinstance(chosen, list) else 0
        left_alone = f"{counted(gone, f'marked {selection.noun}')} left alone: no longer in this list."
        self.forecast = Group(
            *([] if selection.is_single else self._extent()),
            *_bullets("!", "yellow", left_alone if gone else None),
            *self._counted("›", "bold" if selection.is_single else "", preview.effects),
            *self._counted("!", "yellow", preview.warnings),
            *self._counted("✗", "red" if not self.size else MUTED, preview.refusals),
            *_bullets("!", "yellow", *preview.obstacles),
        )

    def _extent(self) -> Iterator[Text]:
        matched, noun, targets = self._preview.matched, self._selection.noun, self._preview.targets
        if not targets:
            yield Text(
                f"It applies to none of the {counted(matched, noun)}." if matched else "Nothing matches now.", "bold"
            )
            return
        amount = counted(matched, noun) if self.size == matched else f"{self.size:,} of {counted(matched, noun)}"
        if warnings := len(self._preview.warnings):
            note = (f"Read {'the warning' if warnings == 1 else f'all {warnings} warnings'} below.", "bold yellow")
        else:
            note = ("Later matches are left alone." * self._can_grow, MUTED)
        yield Text.assemble((f"It applies to {amount}. ", "bold"), note)
        names = (cut_inside(shown_id(each.correlation_id), 36) or f"row {each.row_id}" for each in targets[:_NAMED])
        yield one_line(words(", ".join(names) + ", …" * (self.size > _NAMED), MUTED))
        yield Text()

    def _counted(self, sign: str, style: str, sentences: Sequence[tuple[str, int]]) -> Iterator[RenderableType]:
        for sentence, count in sentences:
            is_for_all = count == self._preview.matched
            start = "" if is_for_all else f"{count:,} left alone: " if sign == "✗" else f"For {count:,}: "
            yield hanging(Text(sign, style), prose(start + sentence, style, 600))

    def command(self, options: RunOptions) -> CommandLine:
        return self._preview.command_line(reason=options.reason, canary=options.canary, rate=options.rate)

    def run(self, options: RunOptions, report: Callable[[Progress], None], stop: Event) -> Progress | SingleResult:
        preview = self._preview
        if not self._selection.is_single:
            return preview.run(**options._asdict(), wait=not preview.obstacles, on_progress=report, stop=stop)
        progress = preview.run(reason=options.reason)
        if progress.queued:
            done = "Queued" if progress.pending else "Done"
            return SingleResult(True, f"{done} for {self._selection.name}: {preview.effects[0][0]}", progress.obstacle)
        refusals = self._operator.outcomes(progress.operation_id) if progress.operation_id else ()
        return SingleResult(False, " ".join(["Nothing was done.", *(each.detail or "" for each in refusals)]))


class NamedPlan(Plan):
    """For an action on one saga, service or failure group. `act` is the operator's method for that."""

    def __init__(self, act: Callable[..., ActionResult], action: Action, name: str, needed_reason: str | None) -> None:
        self._act, self._action, self._name, self.needed_reason = act, action, name, needed_reason
        result = act(action, name, dry_run=True)
        self.size = int(result.taken)
        self.forecast = Group(
            *_bullets("›", "bold", result.effect),
            *_bullets("!", "yellow", *result.warnings, result.obstacle),
            *_bullets("✗", "red", result.reason),
        )

    def command(self, options: RunOptions) -> CommandLine:
        return command_for(self._action.because(options.reason), self._name)

    def run(self, options: RunOptions, report: Callable[[Progress], None], stop: Event) -> SingleResult:
        result = self._act(self._action.because(options.reason), self._name)
        done = f"Done: {result.action} {self._name}. {result.effect}"
        return SingleResult(result.taken, result.reason or done, result.obstacle)


class PublishPlan(Plan):
    def __init__(self, operator: Operator, draft: EventDraft) -> None:
        self._publish = partial(operator.publish, draft.name, draft.payload, event_id=draft.event_id)
        self._dry_run = result = self._publish(dry_run=True)
        self.size = int(bool(result))
        self.forecast = Group(
            *_bullets("›", "bold" if result else "red", *_deliveries(result)),
            *_bullets("!", "yellow", *result.warnings, *result.obstacles),
        )

    def command(self, options: RunOptions) -> CommandLine:
        (arguments,) = self._dry_run.command_line.commands
        return CommandLine(((*arguments, *option("--reason", options.reason)),))

    def run(self, options: RunOptions, report: Callable[[Progress], None], stop: Event) -> SingleResult:
        result = self._publish(reason=options.reason)
        return SingleResult(bool(result), " ".join(_deliveries(result)), next(iter(result.obstacles), None))


def _bullets(sign: str, style: str, *sentences: str | None) -> Iterator[RenderableType]:
    return (hanging(Text(sign, style), prose(each, style)) for each in sentences if each)


def _deliveries(result: PublishResult) -> Iterator[str]:
    for each in result.receipts:
        whom = f"{each.saga} {shown_id(each.correlation_id)}".strip()
        fate = {"accepted": "goes to", "erased": "is refused for the erased"}.get(
            each.outcome, f"is a {each.outcome} for"
        )
        yield f"{result.event} {fate} {whom}."
