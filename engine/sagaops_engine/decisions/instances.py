"""An instance with its open rows, and the changes to both that are still to be saved."""

from functools import lru_cache
from typing import Final

from msgspec import Struct, field

from sagaops_engine.decisions.identity import Identity, identity_of
from sagaops_engine.decisions.occurrences import RECOVERY, Occurrence, failure_group
from sagaops_engine.decisions.outcomes import Done
from sagaops_engine.decisions.publications import Publication
from sagaops_engine.decisions.rows import Attention, Call, Discard, Kind, Origin, Parent, Row, Status, own_key
from sagaops_engine.definitions.model import COMPENSATING
from sagaops_engine.values.structs import plain_assignment
from sagaops_engine.values.times import Micros


class FailureStatus:
    """The values of `Instance.failure_status`: its first row waits for an operator, or for another try."""

    SUSPENDED: Final = "suspended"
    RETRYING: Final = "retrying"


class Debt(Struct, frozen=True, array_like=True, gc=False):
    """What a committed step or command owes a rollback."""

    key: str
    undo: Call | None


class RunAsChild(Struct, frozen=True, gc=False):
    """How a child's run ended. It outlives that run, since a new one may begin before the parent gathers it."""

    parent_id: int
    """Not its correlation id, which `erase` would have to find."""
    run: int
    """The parent's."""
    position: int
    state: str | None
    context: str
    context_types: str | None
    visited: list[str]


@plain_assignment
class InstanceProgress(Struct, omit_defaults=True, gc=False):
    """What an instance has done and owes, beyond its state and context. It is stored as JSON."""

    visited: list[str] = []
    owed: list[Debt] = []
    """In commit order. A rollback turns these into rows."""
    omitted_debts: int = 0
    """How many more it owes. See `debts`."""
    shelves: dict[str, int | None] = {}
    """By event name, the id of the row in front of the shelf. None once that has stopped waiting. See `shelves`."""
    fired: list[str] = []
    """Legs that fire once and stay in their state. In a saga, once-only events that have run, where no key says so."""
    heard: tuple[str, ...] = ()
    """Once-only events that came from outside, and whose step a scheduled event could still reach."""
    run: int = 0
    """How many runs came before this one."""
    rebound_aliases: tuple[tuple[str, str], ...] = ()
    """The names and values that this run has taken over from an earlier one."""
    reentries: int = 0
    """How often it has entered a state that it had been in."""
    stayed: tuple[str, ...] = ()
    """The events whose steps have committed since the state was entered. A join is complete once all its are here."""
    children: int = 0
    """How many it has started. The next one gets this position."""
    open_children: int = 0
    gathered: int = 0
    """How many of them have been given to a CHILDREN step."""
    last_report_at: Micros = 0
    """The latest time at which one of them finished, without the workers' lag."""
    parent: Parent | None = None
    run_as_child: RunAsChild | None = None
    """Once a new run has replaced the one that a parent started."""
    service_waits: tuple[tuple[Micros, Micros], ...] = ()
    """When a child has waited for a service: from, and until. See `lost_time`."""
    asked_at: Micros = 0
    request_lag: Micros = 0
    answer_lag: Micros = 0
    """When a child last made a request late, by how much, and how late earlier answers were. See `late_requests`."""
    reached_at: Micros = 0
    lag: Micros = 0
    """When it would have got this far with idle workers, and how much later it did. See `lag`."""
    undo_requested: bool = False
    """Its parent waits to hear that it has rolled back."""
    rollback_ends: str | None = None
    """While rolling back, the state that it will end in."""
    unwindings: int = 0
    """How often a process manager has undone its commands to take a REFUSED leg."""
    ending: bool = False
    """The end event has come, and its leg's commands are still running."""
    context_types: str | None = None
    """Which of the context's strings stand for other types. See `values.contexts`."""
    secrets: str | None = None
    """Those that were copied into the context, as a JSON array. See `secrets`."""
    abandoned: tuple[str, ...] = ()
    """The keys of the rows that have had a try abandoned, until a rollback takes note of them."""
    headers: str | None = None
    """Of the last row that committed with any. They go to rows whose cause has none, such as an operator's request."""
    seen: list[str] = []
    """For an instance that was pruned in format 0001, the keys of the events that it had."""
    pruned_events: list[Identity] = []
    """For a pruned instance, the events that it had after its start."""


@plain_assignment
class Changes(Struct, gc=False):
    """One is made for every step, so it holds tuples: empty ones cost the garbage collector nothing."""

    rows: dict[int, Row] = {}
    added: tuple[Row, ...] = ()
    removed: tuple[int, ...] = ()
    shelved: tuple[tuple[int, str | None], ...] = ()
    """Row ids, each with its shelf. None takes a row off its shelf."""
    publications: tuple[Publication, ...] = ()
    messages: tuple[Row, ...] = ()
    """New rows for other instances: reactions and notices. Unlike `added`, they may turn out to be duplicates."""
    child_starts: tuple[Row, ...] = ()
    children_to_undo: range | None = None
    """By position."""
    aliases: tuple[tuple[str, str], ...] = ()
    secret_aliases: tuple[tuple[str, str], ...] = ()
    """Those of them whose value is the copy of a secret."""
    moves: tuple[tuple[str | None, str | None, str], ...] = ()
    """Source, target and the name of the row that led there. A new run begins with a move to no target."""
    context: bool = False
    payloads: tuple[Row, ...] = ()
    processed: int = 0
    failures: int = 0
    occurrences: tuple[Occurrence, ...] = ()
    is_out_of_tries: bool = False
    """A row whose last try failed in an earlier commit has now been suspended or rolled back."""
    finished_in: tuple[tuple[str, int], ...] = ()
    """Each state that it finished in, with 1, or with -1 where its parent's rollback took that back."""


@plain_assignment
class Instance(Struct, eq=False, gc=False):
    """One saga or process manager for one correlation id, as loaded from the ledger, with its open rows."""

    saga: str
    correlation_id: str
    kind: str
    id: int | None = None
    state: str | None = None
    """None until the start has committed."""
    context: str = "{}"
    progress: InstanceProgress = field(default_factory=InstanceProgress)
    reason: str | None = None
    version: int = 0
    worker: str | None = None
    lease_token: int | None = None
    """Drawn anew by each claim. A commit must show the same one."""
    running_key: str | None = None
    stalls_at: Micros | None = None
    entered_at: Micros | None = None
    active_at: Micros = 0
    finished_at: Micros | None = None
    pruned_at: Micros | None = None
    failure_status: str | None = None
    root_id: int | None = None
    """For a child, its topmost ancestor. A new run keeps it, since it holds off pruning."""
    deadline: Micros | None = None
    waiting: list[Row] = []
    """Events that have not been tried, in the order recorded."""
    run_first: list[Row] = []
    """Commands, compensations, an entry step and any row that was tried. They go first, in this order."""
    timer: Row | None = None
    request: Row | None = None
    scheduled: tuple[Row, ...] = ()
    """Scheduled events, and the CHILDREN step once its children have finished. They follow the timer's rules."""
    notices: list[Row] = []
    changes: Changes = field(default_factory=Changes)
    is_moving: bool = False
    """This very copy was last saved as moving. See `store.moving`."""
    ruled_out: int = 0
    """How many of the first waiting events cannot run in this state. It spares each step a walk past them."""

    @property
    def open_rows(self) -> list[Row]:
        rows = (self.request, *self.run_first, *self.notices, *self.waiting, *self.scheduled, self.timer)
        return [row for row in rows if row]

    @property
    def head(self) -> Row | None:
        """The row that must run before any other."""
        return self.run_first[0] if self.run_first else None

    @property
    def running_row(self) -> Row | None:
        return next((row for row in self.open_rows if row.key == self.running_key), None)

    @property
    def timed_rows(self) -> tuple[Row, ...]:
        return (*self.scheduled, self.timer) if self.timer else self.scheduled

    @property
    def is_rolling_back(self) -> bool:
        """It goes by the state alone, so that SQL and the running totals give the same answer."""
        return self.state == COMPENSATING

    @property
    def must_finish(self) -> bool:
        """Whether its present work cannot be rolled back: a rollback, or the REFUSED leg's commands after one."""
        return self.is_rolling_back or bool(self.head and self.head.detail.must_finish)

    def attach(self, row: Row) -> None:
        """Takes up an open row."""
        # A straggler that a rollback interrupted has been tried, but waits until the rollback is over.
        if row.keeps_turn and not (row.detail.late and self.is_rolling_back):
            self.run_first.insert(0, row)
        elif row.kind == Kind.EVENT:
            self.waiting.append(row)
        elif row.kind == Kind.TIMER:
            self.timer = row
        elif row.kind == Kind.REQUEST:
            self.request = row
        elif row.kind == Kind.NOTICE:
            self.notices.append(row)
        elif row.kind == Kind.SCHEDULED or row.kind == Kind.CHILDREN:
            self.scheduled += (row,)
        else:
            self.run_first.append(row)

    def own_row(self, kind: str, name: str, *key: object, payload: str | None = None) -> Row:
        """A new row of this instance. Its key, and so its idempotency key, differs from that of any earlier run."""
        return Row(self.saga, self.correlation_id, _key_in_run(self.progress.run, key), kind, name, payload)

    def add(self, row: Row, now: Micros) -> None:
        row.recorded_at = now
        row.due_at = row.due_at or now
        row.detail.headers = row.detail.headers or self.progress.headers
        self.changes.added += (row,)
        self.attach(row)

    def touch(self, row: Row) -> None:
        if row.id is not None:
            self.changes.rows[row.id] = row

    def schedule(self, row: Row, due_at: Micros | None, stalls_at: Micros | None = None) -> None:
        """It also takes the row out of a service's queue."""
        if row.due_at != due_at or row.stalls_at != stalls_at or row.service:
            row.due_at, row.stalls_at, row.service = due_at, stalls_at, None
            self.touch(row)

    def keep_turn(self, row: Row) -> None:
        """Puts a row that was tried ahead of all others."""
        if row not in self.run_first:
            self._detach(row)
            self.run_first.insert(0, row)

    def _detach(self, row: Row) -> None:
        if row is self.timer:
            self.timer = None
        elif row is self.request:
            self.request = None
        elif row in self.run_first:
            self.run_first.remove(row)
        elif row.kind == Kind.NOTICE:
            self.notices.remove(row)
        elif row in self.scheduled:
            self.scheduled = tuple(each for each in self.scheduled if each is not row)
        else:
            position = self.waiting.index(row)
            del self.waiting[position]
            if position < self.ruled_out:
                self.ruled_out -= 1
        # Wherever it was: a straggler that waited out a rollback is in `run_first` when it is loaded again.
        if self.progress.shelves and self.progress.shelves.get(row.name) == row.id:
            self.progress.shelves[row.name] = None

    def close(self, row: Row, status: str, now: Micros, reason: str | None = None) -> None:
        self._detach(row)
        self.version += 1
        row.status, row.reason, row.settled_at, row.sequence, row.source = status, reason, now, self.version, self.state
        row.due_at = row.stalls_at = row.passed_over_by = row.service = None
        if status != Status.FAILED:
            row.failure = None
        if row.detail.tries and status == Status.PROCESSED:
            self.changes.occurrences += ((RECOVERY, failure_group(row)),)
        self.touch(row)

    def commit(self, row: Row, done: Done, now: Micros) -> None:
        """Closes a row as processed, with all that its code has staged."""
        self.close(row, Status.PROCESSED, now)
        row.error = None
        if row.detail.headers:
            self.progress.headers = row.detail.headers
        if done.context is not None:
            self.set_context(done.context.text, done.context.types)
        if done.publications or done.reactions:
            for publication in done.publications:
                publication.lag = self.progress.lag
            self.changes.publications += tuple(done.publications)
            self.changes.messages += done.reactions
        self.changes.processed += 1

    def discard_late(self, row: Row, now: Micros) -> None:
        """A late event waits for `ack`, unless it tells the operator nothing new."""
        if row.detail.origin == Origin.OWN_COMMAND or self.had_before_pruning(row):
            self.close(row, Status.DISCARDED, now, Discard.IGNORED)
        else:
            self.close(row, Status.DISCARDED, now, Discard.LATE)
            row.attention = Attention.LATE

    def had_before_pruning(self, row: Row) -> bool:
        if not (self.progress.pruned_events or self.progress.seen):
            return False
        return row.key in self.progress.seen or any(map(identity_of(row).is_same_event, self.progress.pruned_events))

    def remove(self, row: Row) -> None:
        """Deletes a timer or a scheduled row that has been replaced. It never ran, so history has no use for it."""
        self._detach(row)
        if row.id is None:
            self.changes.added = tuple(each for each in self.changes.added if each is not row)
        else:
            self.changes.rows.pop(row.id, None)
            self.changes.removed += (row.id,)

    def drop_timer(self) -> None:
        if self.timer:
            self.remove(self.timer)

    def drop_scheduled(self, now: Micros) -> None:
        for row in self.scheduled:
            self.close(row, Status.DISCARDED, now, Discard.DROPPED)

    def set_context(self, context: str, types: str | None = None) -> None:
        self.progress.context_types = types
        if context != self.context:
            self.context, self.changes.context = context, True

    def move(self, target: str, cause: Row, now: Micros) -> None:
        self.drop_timer()
        self.changes.moves += ((self.state, target, cause.name),)
        self.state, self.entered_at, cause.target, self.ruled_out = target, now, target, 0
        self.progress.stayed = ()
        if target in self.progress.visited:
            self.progress.reentries += 1
        else:
            self.progress.visited.append(target)


@lru_cache(maxsize=1024)  # The instances of a backlog all ask for the same few.
def _key_in_run(run: int, parts: tuple[object, ...]) -> str:
    return own_key(*map(str, parts), *([f"run {run}"] if run else []))
