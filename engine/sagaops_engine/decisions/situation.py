"""All that a decision may know beyond the instance itself."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from sagaops_engine.definitions.catalog import Catalog
from sagaops_engine.settings import Settings
from sagaops_engine.values.times import Micros


@dataclass(slots=True)
class Situation:
    now: Micros
    catalog: Catalog
    settings: Settings
    worker: str
    chance: Callable[[], float]
    """Draws a number from 0 to 1."""
    pauses: Mapping[str, Sequence[tuple[Micros, Micros | None]]] = field(default_factory=dict)
    """By saga: from, and until."""
    dispatching: str | None = None
    """The `cascade_id` of the `dispatch` whose caller is waiting here."""

    def is_paused(self, saga: str) -> bool:
        return saga in self.pauses and any(until is None for _, until in self.pauses[saga])
