"""The kinds of action, and what each must say about itself. `registry` lists the actions."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

from msgspec import Struct

from sagaops_engine.decisions.rows import Row
from sagaops_engine.errors import InputError
from sagaops_engine.operating.shared.session import OperatorSession
from sagaops_engine.operating.shared.targets import Target
from sagaops_engine.store.operating.audit_trail import OutcomeRule
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.store.operating.writing import AuditItem
from sagaops_engine.values.masking import Masker
from sagaops_engine.values.text import storable


class NotApplicable(Exception):
    """An action does not fit its target. The message is a sentence for the operator."""


class Forecast(NamedTuple):
    """What an action will lead to. The sentences hold no ids, so that a preview can count those that are alike."""

    effect: str
    warnings: tuple[str, ...] = ()


class Verdict(Struct, gc=False):
    """What an action did, or would do, to one target."""

    target: Target
    refusal: str | None = None
    condition: str | None = None
    """What must be the same when a previewed action is run."""
    row: Row | None = None
    effect: str | None = None
    warnings: tuple[str, ...] = ()
    queued: bool = False
    obstacle: str | None = None
    needs_reason: bool = False
    particulars: str | None = None
    """A sentence that differs from target to target, so that a preview shows it only if there is one."""
    erased: Collection[str] = ()
    """The id and aliases that the audit trail must not name."""

    @property
    def row_id(self) -> int | None:
        return (self.row and self.row.id) or self.target.row_id


class AuditEntry(NamedTuple):
    target: str
    reason: str | None
    items: Sequence[AuditItem]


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


@dataclass(frozen=True)
class BaseAction(ABC):
    """An action with its options, which are a subclass's fields."""

    name: str
    reason: str | None

    asks_first: ClassVar[bool] = False
    """Whether the command line asks even for one target."""
    needed_reason: ClassVar[str | None] = None
    """What its reason must say, where one is required."""
    outcome_rule: ClassVar[OutcomeRule] = OutcomeRule()
    """How the audit trail tells from the ledger what became of it."""
    comes: ClassVar[Literal["before_row", "during_row", "after_row"]] = "during_row"
    """Its place in the life of its row: it creates the row, finds it open, or finds it settled."""

    @property
    @abstractmethod
    def is_final(self) -> bool:
        """Whether it cannot be undone."""

    @property
    def stored_reason(self) -> str | None:
        return storable(self.reason) if self.reason else None

    def command_options(self, masker: Masker) -> list[str]:
        """Its own options as arguments of its command."""
        return []

    def audit_detail(self) -> str | None:
        """A few words on its options, for the audit trail."""
        return None


class TargetAction(BaseAction):
    """An action on instances or rows, which takes one or a set."""

    is_retry: ClassVar[bool] = False
    """Whether it runs failed work again, so that its targets are said to recover."""
    is_on_whole_instance: ClassVar[bool] = False
    """Whether it takes an instance once, however many of its rows were chosen."""
    why_reason_is_needed: ClassVar[str] = ""
    """The start of a sentence, for an action whose verdicts can have `needs_reason`."""
    takes_pruned: ClassVar[bool] = False
    """Whether the id of a pruned instance can name its target."""
    for_group: ClassVar["type[GroupAction] | None"] = None
    """The class that takes its place for a failure group as such."""

    def prepare(self, session: OperatorSession, targets: Sequence[Target]) -> None:
        """Runs before each batch's transaction."""

    def finish(self, session: OperatorSession) -> None:
        """Runs once after the last commit, if the action was taken on any target."""

    def audit_entry(self, description: str, verdicts: Sequence[Verdict]) -> AuditEntry:
        detail = self.audit_detail()
        items = [(each.target.saga, each.target.correlation_id, each.row_id, each.refusal) for each in verdicts]
        return AuditEntry(f"{description} ({detail})" if detail else description, self.reason, items)

    @abstractmethod
    def decide(self, snapshot: Snapshot, targets: Sequence[Target], for_real: bool) -> list[Verdict]:
        """Returns a verdict for each target, in order. With `for_real`, it also writes the changes."""

    @property
    def adds_up(self) -> bool:
        """Whether taking it twice has twice the effect. If so, a run leaves out what an unfinished one has taken."""
        return False

    def option_for_one(self) -> str | None:
        """The name of a given option that makes sense for one target only."""
        return None

    def require_reason(self) -> None:
        if not (self.reason or "").strip():
            raise InputError(f"{self.why_reason_is_needed}, so it needs a reason.")


class GroupAction(BaseAction):
    """An action on a failure group as such, whichever rows are in it."""

    @property
    def needs_failing_rows(self) -> bool:
        """If so, a group with none is taken for a mistyped one."""
        return True

    def refusal(self, snapshot: Snapshot, group: str) -> str | None:
        return None

    @abstractmethod
    def forecast(self, snapshot: Snapshot, group: str) -> Forecast: ...

    @abstractmethod
    def apply(self, snapshot: Snapshot, group: str) -> None: ...


class SagaAction(BaseAction):
    """An action on a whole saga, process manager or policy."""

    frees_work: ClassVar[bool] = False
    """Whether workers have more to do after it."""
    waits_for: ClassVar[str | None] = None
    """A filter on the saga's rows. The action has had its full effect when none matches."""
    for_service: ClassVar["type[SagaAction] | None"] = None
    """The class that takes its place if the name is a service's."""

    @abstractmethod
    def refusal(self, snapshot: Snapshot, saga: str) -> str | None: ...

    @abstractmethod
    def forecast(self, snapshot: Snapshot, saga: str) -> Forecast:
        """It is made before the write transaction, so it may take a while."""

    @abstractmethod
    def apply(self, snapshot: Snapshot, saga: str) -> None: ...
