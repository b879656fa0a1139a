"""All that a decision may know beyond the instance itself."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from sagaops_engine.decisions.routes import Routes
from sagaops_engine.definitions.catalog import Catalog
from sagaops_engine.settings import Settings
from sagaops_engine.values.times import Micros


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

    def is_paused(self, saga: str) -> bool:
        return saga in self.pauses and any(until is None for _, until in self.pauses[saga])
