"""Previews an action for the confirmation dialog, and runs it."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from threading import Event
from typing import NamedTuple, Protocol

from rich.console import Group, RenderableType
from rich.text import Text

from sagaops.presenting.labels import shown_id
from sagaops.tui.acting.selection import Selection
from sagaops.tui.pages.layout import hanging
from sagaops.tui.styled_text import MUTED, cut_inside, one_line, prose, words
from sagaops_engine.operating import (
    Action,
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


class Plan(Protocol):
    """A previewed action. Creating one and running it both use the database."""

    @property
    def size(self) -> int: ...
    @property
    def count_to_confirm(self) -> int | None: ...
    @property
    def needed_reason(self) -> str | None:
        """What the reason must say, if one is required."""

    def forecast(self) -> RenderableType: ...
    def command(self, terms: RunOptions) -> CommandLine: ...
    def run(self, terms: RunOptions, report: Callable[[Progress], None], stop: Event) -> Progress | SingleResult: ...


class ActionPlan:
    def __init__(self, operator: Operator, action: Action, selection: Selection) -> None:
        self._operator, self._selection = operator, selection
        chosen = selection.targets()
        self._preview, self._can_grow = operator.preview(action, chosen), not isinstance(chosen, list)
        self.count_to_confirm = self._preview.count_to_confirm
        self.needed_reason = action.handler.needed_reason if self._preview.needs_reason else None
        self._marks_gone = selection.marked - len(chosen) if selection.marked and isinstance(chosen, list) else 0

    @property
    def size(self) -> int:
        return len(self._preview.targets)

    def forecast(self) -> RenderableType:
        preview = self._preview
        return Group(
            *([] if self._selection.is_single else self._extent()),
            *self._departures(),
            *self._counted("›", "bold" if self._selection.is_single else "", preview.effects),
            *self._counted("!", "yellow", preview.warnings),
            *self._counted("✗", "red" if not self.size else MUTED, preview.refusals),
            *(hanging(Text("!", "yellow"), prose(each, "yellow")) for each in preview.obstacles),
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

    def _departures(self) -> Iterator[RenderableType]:
        if self._marks_gone:
            gone = counted(self._marks_gone, f"marked {self._selection.noun}")
            yield hanging(Text("!", "yellow"), Text(f"{gone} left alone: no longer in this list.", "yellow"))

    def _counted(self, sign: str, style: str, sentences: Sequence[tuple[str, int]]) -> Iterator[RenderableType]:
        for sentence, count in sentences:
            is_for_all = count == self._preview.matched
            start = "" if is_for_all else f"{count:,} left alone: " if sign == "✗" else f"For {count:,}: "
            yield hanging(Text(sign, style), prose(start + sentence, style, 600))

    def command(self, terms: RunOptions) -> CommandLine:
        return self._preview.command_line(reason=terms.reason, canary=terms.canary, rate=terms.rate)

    def run(self, terms: RunOptions, report: Callable[[Progress], None], stop: Event) -> Progress | SingleResult:
        preview = self._preview
        if not self._selection.is_single:
            return preview.run(**terms._asdict(), wait=not preview.obstacles, on_progress=report, stop=stop)
        progress = preview.run(reason=terms.reason)
        if progress.queued:
            done = "Queued" if progress.pending else "Done"
            return SingleResult(True, f"{done} for {self._selection.name}: {preview.effects[0][0]}", progress.obstacle)
        refusals = self._operator.outcomes(progress.operation_id) if progress.operation_id else ()
        return SingleResult(False, " ".join(["Nothing was done.", *(each.detail or "" for each in refusals)]))


class SagaPlan:
    count_to_confirm, needed_reason = None, None

    def __init__(self, operator: Operator, action: Action, saga: str) -> None:
        self._operator, self._action, self._saga = operator, action, saga
        self._rehearsal = operator.act(action, saga, dry_run=True)

    @property
    def size(self) -> int:
        return int(self._rehearsal.taken)

    def forecast(self) -> RenderableType:
        result = self._rehearsal
        warnings = [("!", "yellow", text) for text in (*result.warnings, result.obstacle)]
        said = [("›", "bold", result.effect), *warnings, ("✗", "red", result.reason)]
        return Group(*(hanging(Text(sign, style), prose(text, style)) for sign, style, text in said if text))

    def command(self, terms: RunOptions) -> CommandLine:
        return command_for(self._action.because(terms.reason), self._saga)

    def run(self, terms: RunOptions, report: Callable[[Progress], None], stop: Event) -> SingleResult:
        result = self._operator.act(self._action.because(terms.reason), self._saga)
        return SingleResult(result.taken, result.reason or f"{self._saga} is {result.action}d.", result.obstacle)


class GroupPlan:
    count_to_confirm = None

    def __init__(self, operator: Operator, action: Action, group: str) -> None:
        self._operator, self._action, self._group = operator, action, group
        self._rehearsal = operator.act_on_group(action, group, dry_run=True)
        self.size, self.needed_reason = int(self._rehearsal.taken), action.on_group.needed_reason

    def forecast(self) -> RenderableType:
        result = self._rehearsal
        sign, style = ("›", "bold") if result else ("✗", "red")
        return hanging(Text(sign, style), prose(result.effect or result.reason, style))

    def command(self, terms: RunOptions) -> CommandLine:
        return command_for(self._action.because(terms.reason), self._group)

    def run(self, terms: RunOptions, report: Callable[[Progress], None], stop: Event) -> SingleResult:
        result = self._operator.act_on_group(self._action.because(terms.reason), self._group)
        return SingleResult(result.taken, result.reason or f"Done for {self._group}: {result.effect}")


class PublishPlan:
    count_to_confirm, needed_reason = None, None

    def __init__(self, operator: Operator, draft: EventDraft) -> None:
        self._publish = partial(operator.publish, draft.name, draft.payload, event_id=draft.event_id)
        self._rehearsal = self._publish(dry_run=True)

    @property
    def size(self) -> int:
        return int(bool(self._rehearsal))

    def forecast(self) -> RenderableType:
        result = self._rehearsal
        said = [("›", "bold" if result else "red", text) for text in _deliveries(result)]
        said += [("!", "yellow", text) for text in (*result.warnings, *result.obstacles)]
        return Group(*(hanging(Text(sign, style), prose(text, style)) for sign, style, text in said))

    def command(self, terms: RunOptions) -> CommandLine:
        (arguments,) = self._rehearsal.command_line.commands
        return CommandLine(((*arguments, *option("--reason", terms.reason)),))

    def run(self, terms: RunOptions, report: Callable[[Progress], None], stop: Event) -> SingleResult:
        result = self._publish(reason=terms.reason)
        return SingleResult(bool(result), " ".join(_deliveries(result)), next(iter(result.obstacles), None))


def _deliveries(result: PublishResult) -> Iterator[str]:
    for each in result.receipts:
        whom = f"{each.saga} {shown_id(each.correlation_id)}".strip()
        fate = "goes to" if each.outcome == "accepted" else f"is a {each.outcome} for"
        yield f"{result.event} {fate} {whom}."
