"""When a version of a definition has gone out of use, and what two versions disagree about."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from sagaops_engine.definitions.outline import Outline
from sagaops_engine.values.times import MINUTE, Micros

ROLLED_BACK_AFTER: Micros = 60 * MINUTE
"""For this long, a newer version that no worker runs counts as a deploy that is still under way."""


class Version(NamedTuple):
    name: str
    fingerprint: str
    created_at: Micros
    unused_since: Micros | None
    retired_at: Micros | None


def review(
    stored: Sequence[Version], own: Mapping[str, str], running: Collection[tuple[str, str]], now: Micros
) -> list[Version]:
    """The versions that change, as seen by a worker whose fingerprints are `own`. All workers run those `running`.

    A worker judges only other versions of what it runs itself. So a definition whose workers are all down keeps
    collecting its events for as long as that takes.
    """
    own_since = {each.name: each.created_at for each in stored if own.get(each.name) == each.fingerprint}
    changed = []
    for version in (each for each in stored if each.name in own_since):
        if version.fingerprint == own[version.name] or (version.name, version.fingerprint) in running:
            reviewed = version._replace(unused_since=None, retired_at=None)
        elif version.retired_at is not None:
            continue
        else:
            unused_since = version.unused_since or now
            is_gone = version.created_at < own_since[version.name] or now - unused_since >= ROLLED_BACK_AFTER
            reviewed = version._replace(unused_since=unused_since, retired_at=now if is_gone else None)
        if reviewed != version:
            changed.append(reviewed)
    return changed


def events_with_other_states(outline: Outline, others: Sequence[Outline]) -> list[str]:
    """The events that `outline` can run in a state where one of the others would not."""
    return sorted(
        {
            event
            for other in others
            for state, event in outline.step_at.keys() - other.step_at.keys()
            if state in other.known_states and event in other.steps_for
        }
    )
