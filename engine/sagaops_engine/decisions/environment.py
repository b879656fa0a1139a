"""All that a decision may know beyond the instance itself."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from sagaops_engine.decisions.routes import Routes
from sagaops_engine.definitions.catalog import Catalog
from sagaops_engine.settings import Settings
from sagaops_engine.values.times import Micros

AliasKey: TypeAlias = tuple[str, str, str]
"""Saga, name and value."""


class AliasHolder(NamedTuple):
    correlation_id: str
    is_open: bool


@dataclass(slots=True)
class Environment:
    now: Micros
    catalog: Catalog
    settings: Settings
    worker: str
    random: Callable[[], float]
    """Draws a number from 0 to 1."""
    routes: Routes
    pauses: Mapping[str, Sequence[tuple[Micros, Micros | None]]] = field(default_factory=dict)
    """By saga: from, and until."""
    dispatching: str | None = None
    """The `cascade_id` of the `dispatch` whose caller is waiting here."""
    unaddressed: Collection[str] = ()
    """The sagas with an event whose id only other code can find. It may be for any instance, so their timers wait."""

    alias_holders: dict[AliasKey, AliasHolder] = field(default_factory=dict)
    """Of the aliases that this transaction has locked, those that are bound."""

    def is_paused(self, saga: str) -> bool:
        return saga in self.pauses and any(until is None for _, until in self.pauses[saga])
