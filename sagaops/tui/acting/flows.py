"""Opens the dialogs of an action: a form if it needs one, then the confirmation."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, NamedTuple, cast

from textual.app import App

from sagaops.presenting.actions import ACTION_TEXTS
from sagaops.tui.acting.commands import SpellCommand
from sagaops.tui.acting.confirm import ConfirmDialog
from sagaops.tui.acting.forms import LONGEST_EDITED, DoubtForm, FilledIn, FormDialog, MuteForm, PayloadForm
from sagaops.tui.acting.instance_forms import (
    ContextForm,
    EventForm,
    ExtendForm,
    RestartForm,
    UnpauseForm,
    event_drafts,
    replayable_events,
)
from sagaops.tui.acting.plans import ActionPlan, NamedPlan, Plan, PublishPlan
from sagaops.tui.acting.selection import Selection
from sagaops.tui.acting.verbs import VERBS
from sagaops.tui.background import BackgroundRunner, explained
from sagaops.tui.pages.transcripts import as_json
from sagaops.tui.widgets.toasts import toast
from sagaops_engine.errors import InputError
from sagaops_engine.operating import (
    Action,
    ActionName,
    ActionResult,
    EventDraft,
    LedgerRow,
    Operator,
    SagaInstance,
    Target,
)
from sagaops_engine.values import program

_PROBES = {"replace": Action("resume", payload={}), "resolve": Action("resolve", answer="run_again")}
"""For a verb whose form is about one row, the action whose preview finds that row."""
_TITLES = {"replace": "Replace the payload of", "resolve": "Resolve", "edit": "Edit the context of"}
"""Where the verb's own title cannot be followed by a name."""


class Pinned(NamedTuple):
    """The row as it was when a form opened. If it changes before the confirmation, the action is refused."""

    target: Target
    row: LedgerRow
    emits: tuple[str, ...]


class ActionFlow(NamedTuple):
    app: App[Any]
    operator: Operator
    spell_command: SpellCommand
    verb: str
    selection: Selection
    when_changed: Callable[[], None]

    def begin(self, runner: BackgroundRunner) -> Awaitable[object] | None:
        """Returns what to await until the dialog takes keys, if it opens at once."""
        name, saga = cast(ActionName, self.verb), self.selection.saga
        operation_id = self.selection.operation_id
        if (self.verb == "withdraw") != (operation_id is not None):
            self._warn("An operation can only be withdrawn, and that is done in the Audit view.")
        elif self.verb == "withdraw":
            return self._confirm(Action("withdraw", operation=operation_id))
        elif self.verb == "note" and self.selection.group:
            return self._confirm_on_group(Action("note"))
        elif self.verb == "mute" and (group := self.selection.group):
            return self._open(MuteForm(group), self._confirm_on_group)
        elif self.verb == "mute":
            self._warn("Only a failure group can be muted. Put the cursor on one, in Failures.")
        elif self.verb in _PROBES:
            runner.ask(self._pin, self._fill_in, self._warn)
        elif self.verb == "extend":
            return self._open(ExtendForm(self.selection.name), self._confirm)
        elif self.verb == "restart":
            runner.ask(partial(replayable_events, self.operator, self.selection), self._choose_replays, self._warn)
        elif self.verb == "edit":
            runner.ask(self._one_instance, self._edit_context, self._warn)
        elif self.verb == "publish":
            runner.ask(lambda: event_drafts(self._one_instance()), self._draft_event, self._warn)
        elif not ACTION_TEXTS[name].on_saga:
            return self._confirm(Action(name))
        elif saga and name == "unpause":
            runner.ask(partial(self.operator.unpause, saga, dry_run=True), self._choose_shift, self._warn)
        elif saga:
            return self._confirm_on_saga(Action(name))
        else:
            self._warn("Put the cursor on something that belongs to one saga, or on a service in the overview.")
        return None

    def _warn(self, problem: Exception | str) -> None:
        toast(self.app, problem if isinstance(problem, str) else explained(problem), "warning")

    def _open(self, form: FormDialog[FilledIn], then: Callable[[FilledIn], object]) -> Awaitable[object]:
        def when_closed(answer: FilledIn | None) -> None:
            if answer:
                then(answer)

        return self.app.push_screen(form, when_closed)

    def _one_instance(self) -> SagaInstance:
        targets = self.selection.targets() if self.selection.is_single else None
        if not (isinstance(targets, list) and targets and targets[0].correlation_id):
            raise InputError("This is for one instance. Put the cursor on one, with none marked.")
        return self.operator.find(targets[0].correlation_id, targets[0].saga)

    def _edit_context(self, instance: SagaInstance) -> None:
        if len(document := as_json(instance.json_context)) <= LONGEST_EDITED:
            self._open(ContextForm(self.selection.name, instance.json_context, document), self._confirm)
        else:
            self._warn(f"This context is too long to edit here. Use: {program.name} edit")

    def _choose_replays(self, events: list[str]) -> None:
        if events:
            self._open(RestartForm(self.selection.name, events), self._confirm)
        else:
            self._confirm(Action("restart"))

    def _draft_event(self, drafts: list[EventDraft]) -> None:
        self._open(EventForm(self.selection.name, drafts), self._confirm_event)

    def _choose_shift(self, dry_run: ActionResult) -> None:
        """It asks about the deadlines only if some have passed."""
        if dry_run.warnings:
            self._open(UnpauseForm(dry_run.saga, dry_run.warnings), self._confirm_on_saga)
        else:
            self._confirm_on_saga(Action("unpause"))

    def _confirm_event(self, draft: EventDraft) -> None:
        self._ask(f"Publish {draft.name}", False, partial(PublishPlan, self.operator, draft))

    def _confirm_on_group(self, action: Action) -> Awaitable[object]:
        group = self.selection.group or ""
        make_plan = partial(NamedPlan, self.operator.act_on_group, action, group, action.on_group.needed_reason)
        return self._ask(
            f"{'Note on' if action.name == 'note' else 'Mute'} the failure group {group}", False, make_plan
        )

    def _confirm_on_saga(self, action: Action) -> Awaitable[object]:
        saga = self.selection.saga or ""
        make_plan = partial(NamedPlan, self.operator.act, action, saga, None)
        return self._ask(f"{action.name.capitalize()} {saga}", action.handler.is_final, make_plan)

    def _pin(self) -> Pinned:
        probe = _PROBES[self.verb]
        preview = self.operator.preview(probe, self.selection.targets(), limit=2)
        if not preview:
            raise InputError(next((sentence for sentence, _ in preview.refusals), "Nothing matches now."))
        if len(preview.targets) > 1:
            raise InputError("This takes an answer of its own for each row. Choose one.")
        target = preview.targets[0]
        row_id = target.row_id or self._row_meant(probe, target)
        row = self.operator.row(row_id)
        return Pinned(target, row, tuple(self.operator.outline(row.name).emits) if row.status == "in_doubt" else ())

    def _row_meant(self, probe: Action, target: Target) -> int:
        result = self.operator.find(target.correlation_id, target.saga).act(probe, dry_run=True)
        if not (result and result.row_id):
            raise InputError(result.reason)
        return result.row_id

    def _fill_in(self, pinned: Pinned) -> None:
        name = self.selection.name if self.selection.is_single else f"row {pinned.row.id}"
        selection = self.selection._replace(name=name, targets=lambda: [pinned.target], is_single=True, marked=0)
        if self.verb == "resolve":
            form: FormDialog[Action] = DoubtForm(name, pinned.row, pinned.emits)
        elif len(document := as_json(pinned.row.payload)) <= LONGEST_EDITED:
            form = PayloadForm(name, pinned.row, document)
        else:
            self._warn(f"This payload is too long to edit here. Use: {program.name} resume --payload")
            return
        self._open(form, self._replace(selection=selection)._confirm)

    def _confirm(self, action: Action) -> Awaitable[object]:
        title = f"{_TITLES.get(self.verb) or VERBS[self.verb].title} {self.selection.name}"
        return self._ask(title, action.handler.is_final, partial(ActionPlan, self.operator, action, self.selection))

    def _ask(self, title: str, is_final: bool, make_plan: Callable[[], Plan]) -> Awaitable[object]:
        dialog = ConfirmDialog(title, make_plan, self.spell_command, is_final=is_final)
        return self.app.push_screen(dialog, lambda changed: self.when_changed() if changed else None)
