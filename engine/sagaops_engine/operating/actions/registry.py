"""The list of actions, and `Action`, which names one of them."""

from dataclasses import dataclass, fields
from typing import Any, Final, Generic, Literal, TypeAlias, TypedDict, TypeVar, cast

from sagaops_engine.errors import InputError, suggestion
from sagaops_engine.operating.actions.acknowledge import Acknowledge
from sagaops_engine.operating.actions.base import BaseAction, GroupAction, SagaAction, TargetAction
from sagaops_engine.operating.actions.edit import Edit
from sagaops_engine.operating.actions.erase import Erase
from sagaops_engine.operating.actions.extend import Extend
from sagaops_engine.operating.actions.handover import MuteGroup, NoteOnInstance
from sagaops_engine.operating.actions.pause import Pause, Unpause
from sagaops_engine.operating.actions.replay import Replay
from sagaops_engine.operating.actions.resolve import Resolve
from sagaops_engine.operating.actions.restart import Restart
from sagaops_engine.operating.actions.resume import Resume, RetryStalled
from sagaops_engine.operating.actions.retire import Retire
from sagaops_engine.operating.actions.rollback import Cancel, Compensate
from sagaops_engine.operating.actions.skip import Skip
from sagaops_engine.operating.actions.withdraw import Withdraw
from sagaops_engine.operating.shared.session import checked_reason
from sagaops_engine.operating.shared.wording import listed

Entry = TypeVar("Entry")
ActionName: TypeAlias = Literal[
    "resume",
    "retry_stalled",
    "compensate",
    "cancel",
    "skip",
    "replay",
    "resolve",
    "ack",
    "pause",
    "unpause",
    "retire",
    "extend",
    "edit",
    "restart",
    "withdraw",
    "erase",
    "mute",
    "note",
]


class PerAction(TypedDict, Generic[Entry]):
    """A table with an entry for every action. One that is left out is a type error."""

    resume: Entry
    retry_stalled: Entry
    compensate: Entry
    cancel: Entry
    skip: Entry
    replay: Entry
    resolve: Entry
    ack: Entry
    pause: Entry
    unpause: Entry
    retire: Entry
    extend: Entry
    edit: Entry
    restart: Entry
    withdraw: Entry
    erase: Entry
    mute: Entry
    note: Entry


def _complete(action: type[BaseAction]) -> type[BaseAction]:
    """mypy refuses a class with a missing method as an argument, though not as an entry of a table."""
    return action


ACTIONS: Final = PerAction[type[BaseAction]](
    resume=_complete(Resume),
    retry_stalled=_complete(RetryStalled),
    compensate=_complete(Compensate),
    cancel=_complete(Cancel),
    skip=_complete(Skip),
    replay=_complete(Replay),
    resolve=_complete(Resolve),
    ack=_complete(Acknowledge),
    pause=_complete(Pause),
    unpause=_complete(Unpause),
    retire=_complete(Retire),
    extend=_complete(Extend),
    edit=_complete(Edit),
    restart=_complete(Restart),
    withdraw=_complete(Withdraw),
    erase=_complete(Erase),
    mute=_complete(MuteGroup),
    note=_complete(NoteOnInstance),
)


@dataclass(init=False)
class Action:
    """An action by its name, with a reason and its own options: `Action("resume", "fixed", payload={…})`."""

    name: ActionName
    reason: str | None
    options: dict[str, Any]

    def __init__(self, name: ActionName, reason: str | None = None, **options: Any) -> None:
        if name not in ACTIONS:
            raise InputError(f"There is no action {name!r}. {suggestion(name, ACTIONS)}")
        if unknown := options.keys() - {field.name for field in fields(ACTIONS[name])}:
            raise InputError(f"{name} takes no {listed(sorted(unknown), 'or')}.")
        self.name, self.reason, self.options = name, checked_reason(reason), options
        self.handler = ACTIONS[name](name, reason, **options)

    @property
    def on_targets(self) -> TargetAction:
        if not isinstance(self.handler, TargetAction):
            raise InputError(f"{self.name} is for {self._subject}, not for instances or rows.")
        return self.handler

    @property
    def on_saga(self) -> SagaAction:
        if not isinstance(self.handler, SagaAction):
            raise InputError(f"{self.name} is for {self._subject}, not for a whole saga.")
        return self.handler

    @property
    def on_group(self) -> GroupAction:
        if isinstance(self.handler, TargetAction) and self.handler.for_group:
            return self.handler.for_group(self.name, self.reason)
        if not isinstance(self.handler, GroupAction):
            raise InputError(f"{self.name} is for {self._subject}, not for a failure group as such.")
        return self.handler

    @property
    def _subject(self) -> str:
        if isinstance(self.handler, GroupAction):
            return "a failure group"
        return "a whole saga" if isinstance(self.handler, SagaAction) else "instances or rows"

    def because(self, reason: str | None) -> "Action":
        return Action(self.name, reason, **self.options) if reason else self


def recorded_as(name: str) -> type[BaseAction]:
    """The class behind a name in the audit trail. Any name can be recorded, and an unknown one gets the defaults."""
    return cast(dict[str, type[BaseAction]], ACTIONS).get(name) or BaseAction
