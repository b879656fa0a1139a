"""The forms of `extend`, `edit`, `restart`, `publish` and `unpause`."""

from collections.abc import Sequence
from typing import Any, ClassVar

from rich.text import Text
from textual.binding import Binding, BindingType
from textual.widgets import Input, OptionList, Static

from sagaops.tui.acting.forms import FormDialog, field
from sagaops.tui.acting.selection import Selection
from sagaops.tui.pages.transcripts import as_json
from sagaops.tui.styled_text import MUTED, prose, words
from sagaops_engine.errors import InputError
from sagaops_engine.operating import REFUSED, Action, EventDraft, Operator, SagaInstance, parse_duration
from sagaops_engine.values import documents
from sagaops_engine.values.context_edits import differences, path_text
from sagaops_engine.values.masking import MASK
from sagaops_engine.values.times import parse_timestamp


class ExtendForm(FormDialog[Action]):
    def __init__(self, name: str) -> None:
        self._by = Input(placeholder="2d", compact=True)
        self._until = Input(placeholder="2031-05-04 09:00, in UTC unless it has an offset", compact=True)
        super().__init__(f"Extend {name}", Static("Fill in one."), field("By", self._by), field("Until", self._until))

    def filled_in(self) -> Action:
        by, until = self._by.value.strip(), self._until.value.strip()
        if bool(by) == bool(until):
            raise InputError("Give either a duration or a time.")
        if by:
            return Action("extend", by=parse_duration(by))
        try:
            moment = parse_timestamp(until)
        except ValueError:
            raise InputError("Write the time as 2031-05-04 09:00, or as 2031-05-04 09:00+02:00.") from None
        return Action("extend", until=moment)


class ContextForm(FormDialog[Action]):
    """It sends only what was changed, so a masked value that is left alone is never written."""

    def __init__(self, name: str, shown: dict[str, Any], document: str) -> None:
        self._shown = shown
        masks = f" Leave a {MASK} as it is to keep that value." if MASK in document else ""
        advice = Static(Text(f"The next dialog shows what differs.{masks}", MUTED))
        super().__init__(f"Edit the context of {name}", advice, document=document)

    def filled_in(self) -> Action:
        if not isinstance(edited := self.document(), dict):
            raise InputError("A context is a JSON object.")
        if not (changes := {path_text(path): value for path, value in differences(self._shown, edited)}):
            raise InputError("Nothing differs yet.")
        removed = [path for path, value in changes.items() if value is documents.MISSING]
        return Action("edit", values={path: changes[path] for path in changes if path not in removed}, unset=removed)


def replayable_events(operator: Operator, selection: Selection) -> list[str]:
    """Those that one instance has had, or else all that the saga has steps for."""
    outlines = [operator.outline(saga) for saga in ([selection.saga] if selection.saga else operator.sagas())]
    events = [event for each in outlines for event in each.steps_for if event not in (each.start_event, REFUSED)]
    if selection.is_single and isinstance(targets := selection.targets(), list) and targets[0].correlation_id:
        had = {row.name for row in operator.find(targets[0].correlation_id, targets[0].saga).history()}
        events = [event for event in events if event in had]
    return [*dict.fromkeys(events)]


class RestartForm(FormDialog[Action]):
    """Textual's own SelectionList tells what is marked by colour alone."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("space", "mark")]

    def __init__(self, name: str, events: list[str]) -> None:
        self._events, self._marked = events, set[str]()
        self._list = OptionList(*map(self._line, events), compact=True)
        advice = Static("The new run gets its start again. Mark with Space what else it gets again.")
        super().__init__(f"Restart {name}", advice, self._list)

    def _line(self, event: str) -> Text:
        return Text.assemble("[x] " if event in self._marked else "[ ] ", words(event))

    def action_mark(self) -> None:
        if (index := self._list.highlighted) is not None:
            self._marked ^= {self._events[index]}
            self._list.replace_option_prompt_at_index(index, self._line(self._events[index]))

    def on_option_list_option_selected(self, message: OptionList.OptionSelected) -> None:  # type: ignore[override]
        message.prevent_default()  # Here a choice marks, and does not submit.
        self.action_mark()

    def filled_in(self) -> Action:
        return Action("restart", replay=[event for event in self._events if event in self._marked])


def event_drafts(instance: SagaInstance) -> list[EventDraft]:
    why = instance.why()
    if drafts := [step.draft for step in why.steps if step.draft]:
        return drafts
    raise InputError(f"It waits for no event from outside. {why.headline}")


class EventForm(FormDialog[EventDraft]):
    AUTO_FOCUS = "TextArea"

    def __init__(self, name: str, drafts: list[EventDraft]) -> None:
        first, awaited = drafts[0], " and ".join(draft.name for draft in drafts)
        self._event = Input(first.name, compact=True)
        self._event_id = Input(first.event_id or "", placeholder="the sender's event_id, if you know it", compact=True)
        advice = prose(f"It waits for {awaited}. The id is filled in. Add the rest of the payload.", limit=300)
        parts = Static(advice), field("Event", self._event), field("Its id", self._event_id)
        super().__init__(f"Publish an event for {name}", *parts, document=as_json(first.payload))

    def filled_in(self) -> EventDraft:
        payload = documents.to_document(self.document())
        return EventDraft(self._event.value.strip(), payload, self._event_id.value.strip() or None)


class UnpauseForm(FormDialog[Action]):
    def __init__(self, saga: str, warnings: Sequence[str]) -> None:
        self._choices = OptionList("Keep the deadlines", "Shift them by the length of the pause", compact=True)
        super().__init__(f"Unpause {saga}", *(Static(prose(each, "yellow")) for each in warnings), self._choices)

    def filled_in(self) -> Action:
        return Action("unpause", shift_deadlines=self._choices.highlighted == 1)
