"""Opens the dialogs of an action: a form if it needs one, then the confirmation."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, NamedTuple, cast

from textual.app import App

from sagaops.presenting.actions import ACTION_TEXTS
from sagaops.tui.acting.commands import Redirect
from sagaops.tui.acting.confirm import ConfirmDialog
from sagaops.tui.acting.forms import LONGEST_EDITED, DoubtForm, FormDialog, PayloadForm
from sagaops.tui.acting.plans import ActionPlan, Plan, SagaPlan
from sagaops.tui.acting.selection import Selection
from sagaops.tui.acting.verbs import VERBS
from sagaops.tui.background import BackgroundRunner, explained
from sagaops.tui.pages.transcripts import as_json
from sagaops.tui.widgets.toasts import toast
from sagaops_engine.errors import InputError
from sagaops_engine.operating import Action, ActionName, LedgerRow, Operator, Target


class FormVerb(NamedTuple):
    """A verb that opens a form before the confirmation."""

    title: str
    probe: Action
    """Its preview finds the row that the form is about."""


_FORMS = {
    "replace": FormVerb("Replace the payload of", Action("resume", payload={})),
    "resolve": FormVerb("Resolve", Action("resolve", answer="run_again")),
}


class Pinned(NamedTuple):
    """The row as it was when a form opened. If it changes before the confirmation, the action is refused."""

    target: Target
    row: LedgerRow
    emits: tuple[str, ...]


class ActionFlow(NamedTuple):
    app: App[Any]
    operator: Operator
    to_this_ledger: Redirect
    verb: str
    selection: Selection
    when_changed: Callable[[], None]

    def begin(self, runner: BackgroundRunner) -> Awaitable[object] | None:
        """Returns what to await until the dialog takes keys, if it opens at once."""
        name, saga = cast(ActionName, self.verb), self.selection.saga
        if self.verb in _FORMS:
            runner.ask(self._pin, self._fill_in, lambda error: toast(self.app, explained(error), "warning"))
        elif not ACTION_TEXTS[name].on_saga:
            return self._confirm(Action(name), self.selection)
        elif saga:
            action = Action(name)
            return self._ask(f"{name.capitalize()} {saga}", action, partial(SagaPlan, self.operator, action, saga))
        else:
            toast(self.app, "Put the cursor on something that belongs to one saga.", "warning")
        return None

    def _pin(self) -> Pinned:
        probe = _FORMS[self.verb].probe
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
            form: FormDialog = DoubtForm(name, pinned.row, pinned.emits)
        elif len(document := as_json(pinned.row.payload)) <= LONGEST_EDITED:
            form = PayloadForm(name, pinned.row, document)
        else:
            toast(self.app, "This payload is too long to edit here. Use: sagaops resume --payload", "warning")
            return

        def when_filled_in(action: Action | None) -> None:
            if action:
                self._confirm(action, selection)

        self.app.push_screen(form, when_filled_in)

    def _confirm(self, action: Action, selection: Selection) -> Awaitable[object]:
        title = _FORMS[self.verb].title if self.verb in _FORMS else VERBS[self.verb].title
        return self._ask(f"{title} {selection.name}", action, partial(ActionPlan, self.operator, action, selection))

    def _ask(self, title: str, action: Action, make_plan: Callable[[], Plan]) -> Awaitable[object]:
        dialog = ConfirmDialog(title, make_plan, self.to_this_ledger, is_final=action.handler.is_final)
        return self.app.push_screen(dialog, lambda changed: self.when_changed() if changed else None)
