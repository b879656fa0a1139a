"""What the ledger knows of its consumers: which versions are in use, and which events they hear."""

from collections.abc import Sequence

from sagaops_engine.definitions.commands import REFUSED
from sagaops_engine.definitions.outline import Outline
from sagaops_engine.values.text import digest


class Routes:
    """What the stored versions of all definitions hear, as of one `stamp`. Both lists are newest first."""

    def __init__(
        self, stamp: str, active: Sequence[Outline], retired: Sequence[Outline] = (), has_erasures: bool = True
    ) -> None:
        self.stamp = stamp
        self.has_erasures = has_erasures
        """If not, a publisher need not look for the digests of erased ids."""
        self.versions: dict[str, list[Outline]] = {}
        """By name, the versions that are in use. During a rolling deploy there are several."""
        self.consumers: dict[str, dict[str, list[Outline]]] = {}
        """By event and consumer, the versions that hear it."""
        for outline in active:
            self.versions.setdefault(outline.name, []).append(outline)
            for event in outline.steps_for.keys() - {REFUSED}:
                self.consumers.setdefault(event, {}).setdefault(outline.name, []).append(outline)
        self.repeating = _repeating(active)
        everything = (*active, *retired)
        single = {(each.name, event) for each in everything for event in each.steps_for.keys() - each.repeating_events}
        self.changed_repeats = frozenset(single & _repeating(everything))
        """Each consumer and event whose step has repeated in one version and not in another."""
        self.dropped_services = frozenset(_services(retired) - _services(active))
        """Each service and consumer that used it, if no version in use does. Nothing would admit their rows."""

    def signature(self, name: str, fingerprint: str) -> str:
        """What a worker writes on a row that it leaves to other code, so that it does not claim the row again.

        It changes when a version comes or goes, because the worker may then decide otherwise.
        """
        in_use = sorted(each.fingerprint for each in self.versions.get(name, ()))
        return f"{fingerprint}/{digest(*in_use, length=6)}"


def _services(outlines: Sequence[Outline]) -> set[tuple[str, str]]:
    return {(service, outline.name) for outline in outlines for service in outline.services}


def _repeating(outlines: Sequence[Outline]) -> set[tuple[str, str]]:
    return {(outline.name, event) for outline in outlines for event in outline.repeating_events}
