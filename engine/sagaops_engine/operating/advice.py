"""An explanation, and the next steps that it offers."""

from typing import TYPE_CHECKING, Any

from msgspec import Struct

from sagaops_engine.definitions.outline import Outline
from sagaops_engine.errors import InputError
from sagaops_engine.operating.actions import Action, ActionResult, Target
from sagaops_engine.operating.commands import command_for, command_line
from sagaops_engine.operating.finding import NearMiss
from sagaops_engine.values import documents

if TYPE_CHECKING:
    from collections.abc import Callable

    from sagaops_engine.operating.desk import Desk


class NextStep(Struct, dict=True):
    """Calling one that is `runnable` does what its command does."""

    text: str
    command: str
    action: Action | None = None
    target: Target | None = None
    runnable: bool = False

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

    @property
    def headline(self) -> str:
        return self.sentences[0]

    def __str__(self) -> str:
        return "\n".join([*self.sentences, *(f"{step.text}\n  {step.command}" for step in self.steps)])


def action_step(desk: "Desk", text: str, action: Action, target: Target) -> NextStep:
    def take() -> ActionResult:
        from sagaops_engine.operating.acting import act_on_one

        return act_on_one(desk, action, target, dry_run=False)

    step = NextStep(text, command_for(action, [target]), action, target, runnable=True)
    vars(step)["take"] = take
    return step


def unpause_step(desk: "Desk", saga: str) -> NextStep:
    def take() -> ActionResult:
        from sagaops_engine.operating.pausing import set_paused

        return set_paused(desk, saga, False, None, False)

    step = NextStep(f"Let {saga} run again.", command_line("unpause", saga), runnable=True)
    vars(step)["take"] = take
    return step


def publish_step(outline: Outline, event: str, correlation_id: str, rows: int) -> NextStep:
    """`rows` is how many the instance has, which gives each repeat an event_id of its own."""
    payload: Any = correlation_id if outline.correlate_by else {}
    for key in reversed(outline.correlate_by.split(".") if outline.correlate_by else ()):
        payload = {key: payload}
    repeats = any(step.repeats for step in outline.steps if step.event == event)
    identity = ("--event-id", f"by-hand-{rows}-{correlation_id}"[:255]) if repeats else ()
    command = command_line("publish", event, "--data", documents.to_text(payload), *identity)
    return NextStep(f"If {event} did happen and was never sent, publish it, with the rest of its payload.", command)
