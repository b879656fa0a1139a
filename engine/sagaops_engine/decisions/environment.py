"""All that a decision may know beyond the instance itself."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, TypeAlias

from sagaops_engine.decisions.instances import Debt, Instance
from sagaops_engine.decisions.routes import Routes
from sagaops_engine.decisions.rows import Row
from sagaops_engine.decisions.services.limits import Permit
from sagaops_engine.decisions.services.state import ServiceCall
from sagaops_engine.decisions.timing import Pauses
from sagaops_engine.definitions.catalog import Catalog
from sagaops_engine.settings import Settings
from sagaops_engine.values.times import Micros

AliasKey: TypeAlias = tuple[str, str, str]
"""Saga, name and value."""


class AliasHolder(NamedTuple):
    """The instance that an alias is bound to."""

    correlation_id: str
    run: int
    is_open: bool
    is_secret: bool = False
    """The alias's value is the copy of a secret."""


class LostTime(NamedTuple):
    """See `lost_time`."""

    service_waits: list[tuple[Micros, Micros | None]]
    """From, and until."""
    to_lag: Micros
    """The most along any one line of descent."""


class Unloaded(Protocol):
    """What stays in the ledger until a decision needs it: parts of a very large instance, and a parent's children."""

    def shelved_events(self, instance: Instance, name: str, limit: int) -> list[Row]:
        """Takes the oldest off the shelf. See `shelves`."""

    def committed_debts(self, instance: Instance) -> list[Debt]:
        """See `debts`."""

    def time_lost_by_children(self, parent: Instance, since: Micros, services: Collection[str]) -> LostTime:
        """By those that it has not gathered, and their descendants."""

    def are_children_behind(self, parent: Instance, deadline: Micros, now: Micros) -> bool:
        """Whether any of those has work that belongs before the deadline. See `lag`."""


@dataclass(slots=True)
class Environment:
    """The time, the code and the state of the ledger, as one transaction sees them."""

    now: Micros
    catalog: Catalog
    settings: Settings
    worker: str
    random: Callable[[], float]
    """Draws a number from 0 to 1."""
    routes: Routes
    unloaded: Unloaded
    pauses: Pauses = field(default_factory=dict)
    dispatching: str | None = None
    """The `cascade_id` of the `dispatch` whose caller is waiting here."""
    unaddressed: Collection[str] = ()
    """The sagas with an event whose id only other code can find. It may be for any instance, so their timers wait."""

    alias_holders: dict[AliasKey, AliasHolder] = field(default_factory=dict)
    """Of the aliases that this transaction has locked, those that are bound."""
    permits: dict[int | None, Permit] = field(default_factory=dict)
    """By row: those that may call their service."""
    reports: list[tuple[str, ServiceCall]] = field(default_factory=list)
    """The calls that this transaction ends, each after the name of its service."""

    def is_dispatching(self, row: Row) -> bool:
        """Whether it is the very command that the caller of `dispatch` waits for."""
        return self.dispatching is not None and row.idempotency_key == self.dispatching

    def is_paused(self, saga: str) -> bool:
        return saga in self.pauses and any(until is None for _, until in self.pauses[saga])
