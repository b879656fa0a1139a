"""An explanation, and the next steps that it offers."""

from collections.abc import Callable
from functools import partial
from typing import Any

from msgspec import Struct

from sagaops_engine.definitions.outline import Outline
from sagaops_engine.errors import InputError
from sagaops_engine.operating.actions.base import ActionResult
from sagaops_engine.operating.actions.commands import command_for
from sagaops_engine.operating.actions.performing import act_on_one, act_on_saga
from sagaops_engine.operating.actions.registry import Action
from sagaops_engine.operating.explain.families import ChildCounts
from sagaops_engine.operating.shared.command_lines import CommandLine, command_line
from sagaops_engine.operating.shared.lookup import NearMiss
from sagaops_engine.operating.shared.session import OperatorSession
from sagaops_engine.operating.shared.targets import Target
from sagaops_engine.values import documents


class EventDraft(Struct, frozen=True):
    """An awaited event, with as much of its payload as the ledger knows: the id."""

    name: str
    payload: dict[str, Any]
    event_id: str | None


class NextStep(Struct, dict=True):
    """Calling one that is `runnable` does what its command does."""

    text: str
    command_line: CommandLine
    action: Action | None = None
    target: Target | None = None
    runnable: bool = False
    draft: EventDraft | None = None
    """The event that it publishes."""

    @property
    def command(self) -> str:
        return str(self.command_line)

    def __call__(self) -> ActionResult:
        if not self.runnable:
            raise InputError(f"The operator API cannot take this step. Run: {self.command}")
        take: Callable[[], ActionResult] = vars(self)["take"]
        return take()


class Explanation(Struct, frozen=True):
    saga: str
    correlation_id: str
    condition: str
    sentences: list[str]
    steps: list[NextStep]
    """The likeliest first."""
    near_misses: list[NearMiss]
    children: ChildCounts

    @property
    def headline(self) -> str:
        return self.sentences[0]

    def __str__(self) -> str:
        return "\n".join([*self.sentences, *(f"{step.text}\n  {step.command}" for step in self.steps)])


def action_step(session: OperatorSession, text: str, action: Action, target: Target | str) -> NextStep:
    """`target` is a saga's name for an action on a whole saga."""
    if isinstance(target, str):
        step = NextStep(text, command_for(action, target), action, runnable=True)
        vars(step)["take"] = partial(act_on_saga, session, action, target)
    else:
        step = NextStep(text, command_for(action, [target]), action, target, runnable=True)
        vars(step)["take"] = partial(act_on_one, session, action, target)
    return step


def publish_step(outline: Outline, event: str, address: str, newest_row: int, *, needs_id: bool = False) -> NextStep:
    """`address` is the instance's id, or its alias's value. Its newest row's id gives each repeat its own event_id."""
    path = outline.correlations[event].path if event in outline.correlations else outline.correlate_by
    payload: Any = address if path else {}
    for key in reversed(path.split(".") if path else ()):
        payload = {key: payload}
    identity = ("--event-id", f"by-hand-{newest_row}") if needs_id or event in outline.repeating_events else ()
    command = command_line("publish", event, "--data", documents.to_text(payload), *identity)
    text = f"If {event} did happen and was never sent, publish it, with the rest of its payload."
    return NextStep(text, command, draft=EventDraft(event, payload, identity[1] if identity else None))
