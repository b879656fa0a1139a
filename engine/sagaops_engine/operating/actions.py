"""An action as a value, what it is aimed at, and what came of it."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Final, Literal, TypeAlias, get_args

from msgspec import Struct

from sagaops_engine.errors import InputError, suggestion
from sagaops_engine.values import documents
from sagaops_engine.values.text import to_name

if TYPE_CHECKING:
    from sagaops_engine.operating.desk import Desk

ActionName: TypeAlias = Literal["resume", "retry_stalled", "compensate", "cancel", "skip", "replay", "resolve", "ack"]
Answer: TypeAlias = Literal["happened", "not_happened", "run_again"]

ACTIONS: Final[tuple[ActionName, ...]] = get_args(ActionName)
ROLLBACKS: Final = ("compensate", "cancel")
IRREVERSIBLE: Final = (*ROLLBACKS, "skip", "resolve")


class Action(Struct, frozen=True):
    name: ActionName
    reason: str | None = None
    payload: Any = None
    """For `resume`: replaces the failed row's."""
    answer: Answer | None = None
    """For `resolve`."""
    events: tuple[tuple[str, Any], ...] = ()
    """For the answer `happened`: the name and payload of each event to emit."""

    def __post_init__(self) -> None:
        if self.name not in ACTIONS:
            raise InputError(f"There is no action {self.name!r}. {suggestion(self.name, ACTIONS)}")
        if not isinstance(self.reason, str | None):
            raise InputError(f"A reason is text, not {type(self.reason).__name__}.")
        if self.payload is not None and self.name != "resume":
            raise InputError("Only resume takes a payload.")
        if self.answer not in (get_args(Answer) if self.name == "resolve" else (None,)):
            raise InputError(f"resolve, and no other action, needs an answer: {', '.join(get_args(Answer))}.")
        if self.events and self.answer != "happened":
            raise InputError("Only a command that happened has events to emit.")
        self.stored_payload(), self.stored_events()

    def stored_payload(self) -> str | None:
        return None if self.payload is None else documents.encode(self.payload, "payload")

    def stored_events(self) -> tuple[tuple[str, str], ...]:
        return tuple(
            (to_name(name, "An event's name"), documents.encode(data, "payload")) for name, data in self.events
        )


class Target(Struct, frozen=True, gc=False):
    """An instance, or one of its rows."""

    saga: str
    correlation_id: str
    row_id: int | None = None
    expected: str | None = None
    """The condition that a preview found it in. In any other, the action is refused."""


class ActionResult(Struct, frozen=True, kw_only=True):
    """True if the action was taken. Otherwise `reason` says why not."""

    action: str
    saga: str
    correlation_id: str
    taken: bool
    reason: str | None = None
    effect: str | None = None
    """What follows from it, as a sentence."""
    queued: bool = False
    """Whether a worker still has to do the work."""
    obstacle: str | None = None
    """Why no live worker can take the queued work."""
    warnings: tuple[str, ...] = ()
    row_id: int | None = None
    operation_id: int | None = None
    """Its entry in the audit trail. A dry run has none."""

    def __bool__(self) -> bool:
        return self.taken


class Actable:
    """The actions of an instance and of a row. Each looks at the ledger as it is now, not as it was read."""

    __slots__ = ()
    if TYPE_CHECKING:
        _desk: Desk

    @property
    def aim(self) -> Target:
        raise NotImplementedError

    def act(self, action: Action, *, dry_run: bool = False) -> ActionResult:
        from sagaops_engine.operating.acting import act_on_one

        return act_on_one(self._desk, action, self.aim, dry_run=dry_run)

    def resume(self, *, payload: object = None, reason: str | None = None) -> ActionResult:
        """Runs the failed row again with its counts cleared, or a row in backoff now."""
        return self.act(Action("resume", reason, payload))

    def retry_stalled(self, reason: str | None = None) -> ActionResult:
        """Offers the parked events to a worker again."""
        return self.act(Action("retry_stalled", reason))

    def compensate(self, reason: str | None = None) -> ActionResult:
        """Undoes the committed steps, and ends in `compensated`."""
        return self.act(Action("compensate", reason))

    def cancel(self, reason: str | None = None) -> ActionResult:
        """Undoes the committed steps, and ends in `cancelled`."""
        return self.act(Action("cancel", reason))

    def skip(self, reason: str | None = None) -> ActionResult:
        """Sets a failed or stalled row aside. For a compensation, `reason` must say how it was done by hand."""
        return self.act(Action("skip", reason))

    def ack(self, reason: str | None = None) -> ActionResult:
        """Takes late, conflicting and uncommitted rows off the list of things to look at."""
        return self.act(Action("ack", reason))

    def replay(self, reason: str | None = None) -> ActionResult:
        """Runs a failed or refused reaction again, or routes an unrouted event anew."""
        return self.act(Action("replay", reason))

    def resolve(
        self, answer: Answer, events: Mapping[str, Any] | Iterable[tuple[str, Any]] = (), reason: str | None = None
    ) -> ActionResult:
        """Answers a doubt. `events` are those that a command that happened should have emitted."""
        pairs = tuple(events.items() if isinstance(events, Mapping) else events)
        return self.act(Action("resolve", reason, answer=answer, events=pairs))
