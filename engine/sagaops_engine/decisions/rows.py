"""A ledger row: one piece of work owed to one consumer."""

from typing import Final

from msgspec import Struct, field

from sagaops_engine.values.text import SEPARATOR, digest
from sagaops_engine.values.times import Micros

REFUSED_LEG: Final = "REFUSED"
"""The name of the row that takes a process manager's REFUSED leg, once its undos have run."""


UNADDRESSED: Final = ""
"""The correlation id of a row that has no instance. No instance's id can be empty."""


class Kind:
    EVENT: Final = "event"
    COMMAND: Final = "command"
    COMPENSATION: Final = "compensation"
    """A saga's compensation or `after_rollback`; a process manager's undo or REFUSED leg."""
    TIMER: Final = "timer"
    REQUEST: Final = "request"
    """An operator's `cancel` or `compensate`."""


class Status:
    """As stored. Users also see `stalled`, which follows from `stalls_at`, and `running` for any leased row."""

    PENDING: Final = "pending"
    RUNNING: Final = "running"
    """Stored only for a row whose start must be on disk before it runs."""
    PROCESSED: Final = "processed"
    FAILED: Final = "failed"
    REFUSED: Final = "refused"
    IN_DOUBT: Final = "in_doubt"
    DISCARDED: Final = "discarded"
    PRUNED: Final = "pruned"
    """What is left of a pruned instance's start, so that a replay of it is a duplicate. Never shown."""


class Discard:
    LATE: Final = "late"
    CONFLICT: Final = "conflict"
    UNROUTED: Final = "unrouted"
    IGNORED: Final = "ignored"
    SKIPPED: Final = "skipped"
    RETIRED: Final = "retired"


class Attention:
    """Why a settled row waits for `ack`."""

    LATE: Final = "late"
    CONFLICT: Final = "conflict"
    UNCOMMITTED: Final = "uncommitted"
    """It was tried, and then rolled back past: it may have had effects."""
    ABANDONED: Final = "abandoned"
    """It began a rollback, which an abandoned try may outlast."""
    DEFECT: Final = "defect"
    """A process manager unwound because this command kept raising."""
    DEPTH: Final = "depth"
    """A reaction was refused because it lay deeper than `max_depth`."""


class Origin:
    """How an event relates to a command, if it came from one."""

    COMMAND: Final = "command"
    OWN_COMMAND: Final = "own_command"


class Attempt(Struct, frozen=True, omit_defaults=True):
    """One try that did not commit. The row's own columns describe the one that did."""

    at: Micros
    worker: str
    fingerprint: str | None
    error_type: str
    message: str
    frame: str = ""
    """The innermost frame of application code, as `module.function`."""
    abandoned: bool = False
    """Its code could not be stopped, so it may still take effect."""


class Call(Struct, frozen=True):
    """A compensation or command to run. Arguments are JSON text."""

    name: str
    arguments: str | None = None


class Resolution(Struct, frozen=True):
    """An operator's answer to a doubt. Each event is a name and a payload as JSON text."""

    happened: bool
    events: tuple[tuple[str, str], ...] = ()
    reason: str | None = None


class Detail(Struct, omit_defaults=True, gc=False):
    """The parts of a row that most rows lack and no query filters on."""

    tries: tuple[Attempt, ...] = ()
    """The first and the most recent ones."""
    counts: dict[int, int] = {}
    """Failed attempts since the last resume, by the position of their retry policy."""
    crashes: int = 0
    original_payload: str | None = None
    passed_because: str | None = None
    deadline: Micros | None = None
    target: str | None = None
    """Where a timer leads. None rolls back."""
    held: tuple[tuple[Micros, Micros | None], ...] = ()
    """When a timer was held: from, and until."""
    note: str | None = None
    """An operator's reason for a request or a skip."""
    origin: str | None = None
    unroutable: str | None = None
    from_ledger: bool = False
    """Its publisher's code did not know this consumer of the event. A stored definition did."""
    event: str | None = None
    """The event that a policy's row answers."""
    for_row: str | None = None
    undo: Call | None = None
    refused_in: str | None = None
    """For a REFUSED leg's row, the state whose leg it is."""
    must_finish: bool = False
    """A REFUSED leg's command, whose refusal cannot be unwound."""
    unwindings: int = 0
    """For a leg's command and its events to its own instance: how often the instance had unwound before it."""
    once: bool = False
    resolution: Resolution | None = None


class Row(Struct, eq=False, gc=False):
    """A row is open until `settled_at` is set. An open row with no `due_at` is parked: no claim will see it."""

    saga: str
    correlation_id: str
    key: str
    """Unique within the instance, and made only of names and ids."""
    kind: str
    name: str
    payload: str | None = None
    id: int | None = None
    status: str = Status.PENDING
    due_at: Micros | None = None
    recorded_at: Micros = 0
    stalls_at: Micros | None = None
    attempts: int = 0
    failure: str | None = None
    """The id of its failure group, while it is failed, in doubt or retrying."""
    error: str | None = None
    passed_over_by: str | None = None
    """The signatures of the code that could not run it. See `Routes.signature`."""
    cause_id: int | None = None
    cascade_id: str | None = None
    """Shared by all that follows from one `dispatch`."""
    depth: int = 0
    event_id: str | None = None
    digest: str | None = None
    """Of the payload, once that has been pruned."""
    detail: Detail = field(default_factory=Detail)
    reason: str | None = None
    attention: str | None = None
    settled_at: Micros | None = None
    sequence: int | None = None
    """Its place in the order in which the instance's rows settled."""
    source: str | None = None
    target: str | None = None
    worker: str | None = None
    fingerprint: str | None = None

    @property
    def idempotency_key(self) -> str:
        return digest(self.saga, self.correlation_id, self.key)

    @property
    def is_blocked(self) -> bool:
        """Whether only an operator can move it on."""
        return self.status == Status.FAILED or self.status == Status.IN_DOUBT

    @property
    def calls_command(self) -> bool:
        return self.kind == Kind.COMMAND or (self.kind == Kind.COMPENSATION and is_command_name(self.name))

    @property
    def is_undo(self) -> bool:
        """Whether it calls a command to undo another. Its name alone may be that of a forward command."""
        return self.kind == Kind.COMPENSATION and self.calls_command

    def caused_by(self, cause: "Row") -> "Row":
        self.cause_id, self.cascade_id, self.depth = cause.id or cause.cause_id, cause.cascade_id, cause.depth
        return self


def is_command_name(name: str) -> bool:
    return "::" in name


def event_key(name: str, event_id: str | None) -> str:
    return name if event_id is None else f"{name}{SEPARATOR}{event_id}"


def own_key(*parts: str) -> str:
    """The key of a row that the engine makes. It can equal no event's."""
    return SEPARATOR + SEPARATOR.join(parts)
