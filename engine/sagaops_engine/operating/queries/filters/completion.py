"""Ways to go on with a filter that is being typed."""

import re

from msgspec import Struct

from sagaops_engine.operating.queries.filters import checking
from sagaops_engine.operating.queries.filters.checking import CHOICES, DOCUMENTS, DURATIONS, FIELDS
from sagaops_engine.operating.queries.filters.syntax import HEAD, Clause, FilterError, parse, quote
from sagaops_engine.operating.shared.targets import Subject
from sagaops_engine.store.operating import failure_groups
from sagaops_engine.store.operating.hiding import OWN_REASONS
from sagaops_engine.store.operating.snapshot import Snapshot

_DURATIONS = ("5m", "1h", "1d", "7d")


class Completion(Struct, frozen=True):
    """`text` takes the place of the filter's characters from `start` to `end`."""

    text: str
    start: int
    end: int
    help: str = ""


def complete(snapshot: Snapshot, subject: Subject, text: str, cursor: int) -> list[Completion]:
    before = text[:cursor]
    start = len(before) - len(re.split(r"\s", before)[-1])
    head = HEAD.match(before, start)
    assert head
    if not head["field"]:
        start, options = head.end(), _fields(subject)
    else:
        start = max(head.end(), before.rfind(",") + 1)
        values = _values(snapshot, subject, head, _earlier(before[: head.start()]))
        options = dict.fromkeys(values, FIELDS[subject].get(head["field"], ""))
    typed = before[start:].casefold()
    fitting = sorted((o for o in options if typed in o.casefold()), key=lambda o: not o.casefold().startswith(typed))
    return [Completion(each, start, len(before), options[each]) for each in fitting if each != before[start:]]


def _fields(subject: Subject) -> dict[str, str]:
    return {name + ("." if name in DOCUMENTS else ":"): meaning for name, meaning in FIELDS[subject].items()}


def _earlier(text: str) -> list[Clause]:
    try:
        return parse(text)
    except FilterError:
        return []


def _values(snapshot: Snapshot, subject: Subject, head: re.Match[str], earlier: list[Clause]) -> list[str]:
    field = head["field"] if head["field"] in FIELDS[subject] else ""
    if field in DURATIONS:
        return [sign + each for sign in ([""] if head["comparison"] else "><") for each in _DURATIONS]
    match field:
        case "saga" | "parent_saga":
            values = checking.sagas_for(snapshot, subject)
        case "state":
            values = checking.states_for(snapshot, earlier)
        case "event" | "name":
            values = _row_names(snapshot)
        case "failure":
            values = list(failure_groups.group_ids(snapshot))
        case "reason" if subject == "rows":
            values = list(OWN_REASONS)
        case _:
            values = list(CHOICES.get((subject, field), ()))
    return [quote(value) for value in values]


def _row_names(snapshot: Snapshot) -> list[str]:
    names = {name for name, outline in snapshot.outlines.items() if outline.effect}
    for outline in snapshot.outlines.values():
        names.update(outline.compensations, outline.steps_for)
        names.update(step.name for step in outline.steps if step.event not in outline.steps_for)
    return sorted(filter(str.isprintable, names))
