"""The fields of the filter language, and the checks that turn what was written into terms."""

import re
from collections.abc import Sequence
from decimal import Decimal
from itertools import pairwise
from typing import Any, Final

from sagaops_engine.decisions.attention import ATTENTION_REASONS
from sagaops_engine.definitions.model import RESERVED_STATES
from sagaops_engine.errors import InputError, NotFoundError, suggestion
from sagaops_engine.operating.queries.filters.syntax import Clause, FilterError, Word, require_storable, to_duration
from sagaops_engine.operating.shared.targets import Subject
from sagaops_engine.store.operating.children import sagas_of_parents_called
from sagaops_engine.store.operating.instance_search import stored_states
from sagaops_engine.store.operating.search_dialects import NUMBER
from sagaops_engine.store.operating.searching import Term
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.values import program
from sagaops_engine.values.masking import Masker
from sagaops_engine.values.secret_keys import names_an_id
from sagaops_engine.values.times import from_datetime, parse_timestamp

FIELDS: Final[dict[Subject, dict[str, str]]] = {
    "instances": {
        "is": "a condition, such as suspended",
        "saga": "the saga's name",
        "state": "the state that it is in",
        "id": "the start of its id; id:=X for the whole",
        "alias": "the value of one of its aliases",
        "parent": "the whole id of its parent",
        "parent_saga": "the saga of its parent",
        "idle": "time since it last did anything",
        "age": "time since it began",
        "entered": "time since it entered its state",
        "finished": "time since it finished",
        "deadline": "time until its deadline",
        "failure": "a failure group's id",
        "error": "text in its current error",
        "reason": "text in the reason for its rollback",
        "event": "the name of a row that it has",
        "context": "a path in its context",
        "payload": "a path in any of its payloads",
    },
    "rows": {
        "is": "a condition, such as unacknowledged",
        "status": "the row's status",
        "saga": "the name of its saga, policy or command",
        "id": "the start of its instance's id; id:=X for the whole",
        "name": "the name of the event or command",
        "alias": "the value of the alias that it is addressed to",
        "kind": "such as event, command, compensation, timer or scheduled",
        "reason": "text in why it was discarded or refused",
        "attention": "why it waits for ack",
        "age": "time since it was recorded",
        "recorded": "when it was, as in recorded:>2026-03-01T09:30Z",
        "failure": "a failure group's id",
        "error": "text in its current error",
        "row": "the row's id",
        "cause": "the id of the row that caused it",
        "payload": "a path in its payload",
    },
}
CHOICES: Final[dict[tuple[Subject, str], tuple[str, ...]]] = {
    ("instances", "is"): (
        *("suspended", "stalled", "retrying", "in_doubt", "stranded", "unacknowledged", "overdue"),
        *("active", "running", "unstarted", "rolling_back", "rolled_back", "finished"),
    ),
    ("rows", "is"): (
        *("unacknowledged", "failing", "retrying", "open", "due", "passed_over", "unclaimed"),
        *("awaiting_service", "reaction", "outbox"),
    ),
    ("rows", "status"): ("pending", "running", "stalled", "processed", "failed", "refused", "in_doubt", "discarded"),
    ("rows", "kind"): (
        "event",
        "command",
        "compensation",
        "timer",
        "request",
        "edit",
        "entry",
        "scheduled",
        "children",
        "notice",
        "catch_up",
    ),
    ("rows", "attention"): tuple(ATTENTION_REASONS),
}
DURATIONS: Final = ("idle", "age", "entered", "finished", "deadline")
DOCUMENTS: Final = ("context", "payload")

_PATH_STEP = r"\.([^.\[\]\\\x00-\x1f]+)|\[([0-9]{1,6})\]"
_MAX_PATH = 50
_AMONG_CARD_NUMBERS = re.compile(r"[2-6][0-9]{12,15}|[46][0-9]{18}")


class UnknownNameError(FilterError, NotFoundError):
    """A filter names a saga or a state that the ledger does not know, or a parent that could be either of two."""


def check(snapshot: Snapshot, subject: Subject, clauses: Sequence[Clause]) -> list[Term]:
    return [_term(snapshot, subject, clause, clauses) for clause in clauses]


def conditions_in(subject: Subject, clause: Clause) -> set[str]:
    """The values of an `is` clause as its term has them, or none for another field. It needs no ledger."""
    return {_value(subject, "is", clause.comparison, word) for word in clause.values if clause.field.text == "is"}


def _term(snapshot: Snapshot, subject: Subject, clause: Clause, clauses: Sequence[Clause]) -> Term:
    for word in (clause.field, *clause.values):
        require_storable(word)
    name = re.split(r"[.\[]", clause.field.text)[0]
    if name not in FIELDS[subject] or (name != clause.field.text and name not in DOCUMENTS):
        hint = suggestion(name, FIELDS[subject])
        raise clause.field.error(f"There is no field {clause.field.text!r:.60} for {subject}. {hint}")
    _check_comparison(name, clause)
    path = _path(name, clause.field) if name in DOCUMENTS else ()
    if name in ("saga", "parent_saga", "state"):
        _check_names(snapshot, subject, name.removeprefix("parent_"), clause, clauses)
    if name == "parent" and not any(each.field.text == "parent_saga" for each in clauses):
        _require_one_parent(snapshot, clause)
    values = tuple(_value(subject, name, clause.comparison, word) for word in clause.values)
    if path and snapshot.masker.is_on:
        _refuse_probes(snapshot.masker, clause, path)
    return Term(name, values, clause.comparison, path, clause.negated)


def _check_comparison(name: str, clause: Clause) -> None:
    is_ordering = clause.comparison not in ("", "=")
    if name in DURATIONS and not is_ordering:
        raise clause.field.error(f"{name} needs > or <, as in {name}:>2h.")
    if name == "recorded" and not is_ordering:
        raise clause.field.error("recorded needs > or <, as in recorded:>2026-03-01T09:30Z.")
    if is_ordering and name not in (*DURATIONS, "recorded", *DOCUMENTS, "row"):
        raise clause.field.error(f"{name} cannot be compared with {clause.comparison}.")


def _path(name: str, field: Word) -> tuple[str | int, ...]:
    written = field.text.removeprefix(name)
    if not re.fullmatch(f"(?:{_PATH_STEP}){{1,{_MAX_PATH}}}", written):
        raise field.error(f"{name} needs a path, as in {name}.customer.id:881 or {name}.items[0].sku:A1.")
    return tuple(key or int(index) for key, index in re.findall(_PATH_STEP, written))


def _refuse_probes(masker: Masker, clause: Clause, path: tuple[str | int, ...]) -> None:
    """It goes by the filter alone, since a refusal that depended on the ledger would itself give something away."""
    keys = ["", *(key for key in path if isinstance(key, str))]
    if any(masker.keys.is_secret(key, parent) for parent, key in pairwise(keys)):
        raise clause.field.error(f"{clause.field.text} is masked, and a filter would give it away. Use --reveal.")
    for word in clause.values:
        if clause.comparison in ("", "="):
            if masker.mask(word.text, keys[-1]) != word.text:
                raise word.error("Such a value is masked, and a filter would give it away. Use --reveal.")
        elif _AMONG_CARD_NUMBERS.fullmatch(f"{Decimal(word.text):.0f}") and not names_an_id(keys[-1]):
            raise word.error("A comparison with such a number would give away masked card numbers. Use --reveal.")


def sagas_for(snapshot: Snapshot, subject: Subject) -> list[str]:
    return snapshot.workflows if subject == "instances" else list(snapshot.outlines)


def states_for(snapshot: Snapshot, clauses: Sequence[Clause]) -> list[str]:
    """Those of the sagas that the clauses name, or else of all."""
    named = [word.text for each in clauses if each.field.text == "saga" and not each.negated for word in each.values]
    sagas = [saga for saga in snapshot.workflows if saga in named] or snapshot.workflows
    return [*dict.fromkeys([*(state for saga in sagas for state in snapshot.outline(saga).states), *RESERVED_STATES])]


def _check_names(snapshot: Snapshot, subject: Subject, name: str, clause: Clause, clauses: Sequence[Clause]) -> None:
    known = sagas_for(snapshot, subject) if name == "saga" else states_for(snapshot, clauses)
    for word in clause.values:
        if word.text not in known and not (name == "state" and _is_former_state(snapshot, word.text)):
            message = f"There is no {name} {word.text!r:.60}. {suggestion(word.text, known)}"
            raise UnknownNameError(message, word.start, word.end)


def _require_one_parent(snapshot: Snapshot, clause: Clause) -> None:
    """Otherwise an action on one parent's children would reach those of another saga's instance with the same id."""
    for word in clause.values:
        if len(sagas := sagas_of_parents_called(snapshot, word.text)) > 1:
            message = f"{word.text!r:.60} is a parent in {' and in '.join(sagas)}. Add parent_saga:NAME to the filter."
            raise UnknownNameError(message, word.start, word.end)


def _is_former_state(snapshot: Snapshot, state: str) -> bool:
    return any(
        state in snapshot.outline(saga).renamed or state in stored_states(snapshot, saga)
        for saga in snapshot.workflows
        if state not in snapshot.outline(saga).states
    )


def _value(subject: Subject, name: str, comparison: str, word: Word) -> Any:
    if choices := CHOICES.get((subject, name)):
        if (choice := word.text.lower().replace("-", "_")) not in choices:
            raise word.error(f"{name}:{word.text:.60} is not known for {subject}. {suggestion(choice, choices)}")
        return choice
    if name in DURATIONS:
        try:
            return to_duration(word.text)
        except InputError as error:
            raise word.error(str(error)) from None
    if name == "recorded":
        try:
            return from_datetime(parse_timestamp(word.text))
        except ValueError:
            raise word.error(f"{word.text!r:.40} is not a timestamp such as 2026-03-01T09:30Z.") from None
    if name in ("row", "cause"):
        _require(word, r"[0-9]{1,18}", "A row's id is a whole number.")
        return int(word.text)
    if name == "failure":
        _require(word, r"[0-9a-f]{8}", f"A failure group's id has 8 hex digits. See: {program.name} failures")
    elif name not in DOCUMENTS:
        _require(word, r"(?s).+", f"An empty {name} would match everything.")
    elif comparison not in ("", "="):
        _require(word, NUMBER, f"{comparison} compares numbers.")
    return word.text


def _require(word: Word, pattern: str, message: str) -> None:
    if not re.fullmatch(pattern, word.text):
        raise word.error(message)
