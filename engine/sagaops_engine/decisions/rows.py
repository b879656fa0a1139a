"""A ledger row: one piece of work owed to one consumer."""

from typing import Final, Literal

from msgspec import Struct, field

from sagaops_engine.definitions.model import CHILDREN, ENTRY
from sagaops_engine.values.structs import plain_assignment
from sagaops_engine.values.text import SEPARATOR, digest
from sagaops_engine.values.times import Micros

REFUSED_LEG: Final = "REFUSED"
"""The name of the row that takes a process manager's REFUSED leg, once its undos have run."""


NOBODY: Final = ""
"""The consumer of an unrouted event."""
UNADDRESSED: Final = ""
"""The correlation id of a row that has no instance. No instance's id can be empty."""


class Kind:
    EVENT: Final = "event"
    COMMAND: Final = "command"
    COMPENSATION: Final = "compensation"
    """A saga's compensation or `after_rollback`; a process manager's undo or REFUSED leg."""
    TIMER: Final = "timer"
    REQUEST: Final = "request"
    """An operator's `cancel`, `compensate` or `restart`."""
    EDIT: Final = "edit"
    """An operator's change of the context. It is settled from the start, and holds the context before and after."""
    ENTRY: Final = "entry"
    """An entry step. It is named for its method."""
    SCHEDULED: Final = "scheduled"
    """An event that an instance has scheduled for itself."""
    CHILDREN: Final = "children"
    """The step that runs once an instance's children have finished. It is named for its method."""
    NOTICE: Final = "notice"
    """A message between a parent and its child. It runs no user code."""
    CATCH_UP: Final = "catch_up"
    """Moves on an instance that a deploy or a skip has left with nothing to wait for. It runs no user code."""


STEP_KINDS: Final = (Kind.EVENT, Kind.ENTRY, Kind.SCHEDULED, Kind.CHILDREN)
"""In a saga, the rows that run a step."""
_TRIGGERS: Final = {Kind.ENTRY: ENTRY, Kind.CHILDREN: CHILDREN}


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
    DROPPED: Final = "dropped"
    """The instance had made it for itself, and no longer needs it."""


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
    CHILD: Final = "child"
    """A child rolled back after its parent had finished, or could no longer be undone with it."""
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


class Call(Struct, frozen=True, omit_defaults=True):
    """A compensation or command to run. Arguments are JSON text."""

    name: str
    arguments: str | None = None
    secrets: str | None = None
    """As `Detail.secrets`."""


class Resolution(Struct, frozen=True):
    """An operator's answer to a doubt. Each event is a name and a payload as JSON text."""

    happened: bool
    events: tuple[tuple[str, str], ...] = ()
    reason: str | None = None


class Parent(Struct, frozen=True, omit_defaults=True):
    """The instance that started a child, and which of its children that is."""

    saga: str
    correlation_id: str
    id: int
    run: int
    position: int
    root_id: int
    """The topmost ancestor. Until that has finished, the child may yet be undone."""
    required: bool = True


class AliasUse(Struct, frozen=True, omit_defaults=True):
    """The alias that an event is addressed to, and the key that its row gets once an instance has bound that."""

    name: str
    value: str
    key: str
    run: int = 0
    """The instance's run that bound it."""
    is_secret: bool = False
    """The value is the copy of a secret."""


class BeforeOffer(Struct, frozen=True, omit_defaults=True):
    """A row as it was before an operator offered it to the workers again, so that the offer can be withdrawn."""

    status: str
    due_at: Micros | None
    attempts: int
    failure: str | None
    counts: dict[int, int]
    crashes: int
    out_of_tries: Literal["suspend", "roll_back"] | None = None
    payload: str | None = None
    """Only if the operator replaced it."""


@plain_assignment
class Detail(Struct, omit_defaults=True, gc=False):
    """The parts of a row that most rows lack. They are stored as JSON, so no index reaches them."""

    tries: tuple[Attempt, ...] = ()
    """The first and the most recent ones."""
    counts: dict[int, int] = {}
    """Failed attempts since the last resume, by the position of their retry policy."""
    crashes: int = 0
    original_payload: str | None = None
    passed_because: str | None = None
    deadline: Micros | None = None
    """When a timer or a scheduled event is due."""
    reached: bool = False
    """The instance has been in a state of this scheduled event's step since it was scheduled."""
    late: bool = False
    """This event goes to its `when_late` step."""
    alias: AliasUse | None = None
    parent: Parent | None = None
    """On a child's start, and on a notice."""
    child: tuple[str, str] | None = None
    """On a notice to a parent: the child's saga and id."""
    awaited: int | None = None
    """While children are being undone, how many have yet to answer."""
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
    before_offer: BeforeOffer | None = None
    """Until its next try has a result."""
    superseded_by: int = 0
    """The run that a restart began after this event, and that may have another of its name."""
    replayed: bool = False
    """A restart copied this event from its cause."""
    has_turn: bool = False
    """It was chosen, and then had to wait for a service or a RetryAfter. Like a row that was tried, it goes first."""
    was_postponed: bool = False
    """Its code has run and raised RetryAfter, which leaves no try."""
    waiting_since: Micros | None = None
    """For a service."""
    outages: tuple[Micros, ...] = ()
    """When each of the last outages began in which it got tries back."""
    out_of_tries: Literal["suspend", "roll_back"] | None = None
    """What becomes of it, unless its service turns out to be down."""
    is_fixed: bool = False
    """A timer whose time a step has set. Waiting for a service does not move it."""
    made_up: Micros = 0
    """How far a parent's timer has moved because its children have lost time."""
    extended_at: Micros | None = None
    """When an operator extended it after its time had come. That has made up for all that was lost before."""
    put_off_since: Micros | None = None
    """A parent's timer or scheduled event has waited since then for its children to catch up. See `lag`."""
    lag: Micros = 0
    """That of the parent or child which made it, at the time. See `lag`."""
    secrets: str | None = None
    """Those that were copied into its payload, as a JSON array. See `secrets`."""
    headers: str | None = None
    """As JSON text. A row takes those of its cause."""


@plain_assignment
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
    service: str | None = None
    """The queue in which it waits for a service. It is parked meanwhile."""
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
    def trigger(self) -> str:
        """The event by which an outline lists this row's step."""
        return _TRIGGERS.get(self.kind, self.name)

    @property
    def keeps_turn(self) -> bool:
        return self.detail.has_turn or bool(self.detail.tries)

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
        self.detail.headers = cause.detail.headers
        return self


def is_command_name(name: str) -> bool:
    return "::" in name


def event_key(name: str, event_id: str | None) -> str:
    return name if event_id is None else f"{name}{SEPARATOR}{event_id}"


def own_key(*parts: str) -> str:
    """The key of a row that the engine makes. It can equal no event's."""
    return SEPARATOR + SEPARATOR.join(parts)
