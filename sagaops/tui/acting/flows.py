"""Opens the dialogs of an action: a form if it needs one, then the confirmation."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, NamedTuple, cast

from textual.app import App

from sagaops.tui.acting.commands import Redirect
from sagaops.tui.acting.confirm import ConfirmDialog
from sagaops.tui.acting.forms import LONGEST_EDITED, DoubtForm, FormDialog, PayloadForm
from sagaops.tui.acting.plans import ActionPlan, PausePlan, Plan
from sagaops.tui.acting.selection import Selection
from sagaops.tui.acting.verbs import Verb
from sagaops.tui.background import BackgroundRunner, explained
from sagaops.tui.pages.transcripts import as_json
from sagaops.tui.widgets.toasts import toast
from sagaops_engine.errors import InputError
from sagaops_engine.operating.actions import Action, ActionName, Target
from sagaops_engine.operating.operator import Operator
from sagaops_engine.operating.records import LedgerRow


class Pinned(NamedTuple):
    """The row as it was when a form opened. If it changes before the confirmation, the action is refused."""

    target: Target
    row: LedgerRow
    emits: tuple[str, ...]


class ActionFlow(NamedTuple):
    app: App[Any]
    operator: Operator
    to_this_ledger: Redirect
    verb: Verb
    selection: Selection
    when_changed: Callable[[], None]

    def begin(self, runner: BackgroundRunner) -> Awaitable[object] | None:
        """Returns what to await until the dialog takes keys, if it opens at once."""
        name, saga = self.verb.name, self.selection.saga
        if name in ("replace", "resolve"):
            runner.ask(self._pin, self._fill_in, lambda error: toast(self.app, explained(error), "warning"))
        elif name not in ("pause", "unpause"):
            return self._confirm(Action(cast(ActionName, name)), self.selection)
        elif saga:
            return self._ask(f"{name.capitalize()} {saga}", partial(PausePlan, self.operator, name, saga))
        else:
            toast(self.app, "Put the cursor on something that belongs to one saga.", "warning")
        return None

    def _pin(self) -> Pinned:
        probe = Action("resume", payload={}) if self.verb.name == "replace" else Action("resolve", answer="run_again")
        preview = self.operator.preview(probe, self.selection.targets(), limit=2)
        if not preview:
            raise InputError(next((sentence for sentence, _ in preview.refusals), "Nothing matches now."))
        if len(preview.targets) > 1:
            raise InputError("This takes an answer of its own for each row. Choose one.")
        target = preview.targets[0]
        row_id = target.row_id or self._row_meant(probe, target)
        row = self.operator.row(row_id)
        return Pinned(target, row, tuple(self.operator.outline(row.name).emits) if probe.answer else ())

    def _row_meant(self, probe: Action, target: Target) -> int:
        result = self.operator.find(target.correlation_id, target.saga).act(probe, dry_run=True)
        if not (result and result.row_id):
            raise InputError(result.reason)
        return result.row_id

    def _fill_in(self, pinned: Pinned) -> None:
        name = self.selection.name if self.selection.is_single else f"row {pinned.row.id}"
        selection = self.selection._replace(name=name, targets=lambda: [pinned.target], is_single=True, marked=0)
        if self.verb.name == "resolve":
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
        title = {"replace": "Replace the payload of", "resolve": "Resolve"}.get(self.verb.name, self.verb.title)
        return self._ask(f"{title} {selection.name}", partial(ActionPlan, self.operator, action, selection))

    def _ask(self, title: str, make_plan: Callable[[], Plan]) -> Awaitable[object]:
        dialog = ConfirmDialog(title, make_plan, self.to_this_ledger, is_final=self.verb.is_final)
        return self.app.push_screen(dialog, lambda changed: self.when_changed() if changed else None)
