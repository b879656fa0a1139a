"""Turns an event into a row for each of its recipients."""

from uuid import uuid4

from sagaops_engine.decisions.rows import Detail, Discard, Kind, Origin, Row, Status, event_key
from sagaops_engine.definitions.catalog import Catalog
from sagaops_engine.definitions.commands import Command
from sagaops_engine.definitions.definition import Definition
from sagaops_engine.definitions.model import DefinitionKind
from sagaops_engine.errors import InputError, MissingCorrelationError, MissingEventIdError
from sagaops_engine.values import documents
from sagaops_engine.values.documents import MISSING, Document
from sagaops_engine.values.text import storable, to_id, to_name

NOBODY = ""
"""The consumer of an unrouted event."""


def route(catalog: Catalog, event: str, payload: object, event_id: object = None) -> list[Row]:
    """For an event from outside or from a saga's step. Raises InputError if any recipient cannot take it."""
    recipients = catalog.recipients.get(event) if isinstance(event, str) else None
    event = str.__str__(event) if recipients else to_name(event, "An event's name")
    document = documents.to_document(payload)
    text = documents.to_text(document)
    try:
        identity = None if event_id is None else to_id(event_id)
    except InputError as error:
        raise InputError(f"The event_id of {event!r} cannot be used: {error}.") from None
    if not recipients:
        return [_discarded(NOBODY, event, text, identity, Discard.UNROUTED)]
    return [_delivery(definition, event, document, text, identity) for definition in recipients]


def route_emitted(catalog: Catalog, command: Command, by: Row, event: str, payload: object, number: int) -> list[Row]:
    """For a command's event. What one recipient cannot take becomes that recipient's trouble, not the command's."""
    document = documents.to_document(payload)
    text = documents.to_text(document)
    event_id = staged_id(by, number)
    names = {d: name for name in (event, command.qualified(event)) if name for d in catalog.recipients.get(name, ())}
    rows = []
    for definition, name in names.items():
        own_id = by.correlation_id if definition.name == by.saga else None
        try:
            row = _delivery(definition, name, document, text, event_id, own_id)
        except MissingCorrelationError as error:
            row = Row(definition.name, f"unknown-{event_id}", name, Kind.EVENT, name, text)
            row.note(unroutable=storable(str(error)))
        if definition.kind is DefinitionKind.PROCESS_MANAGER and row.status == Status.PENDING:
            row = _with_origin(definition, row, by, event_id)
        rows.append(row)
    return rows or [_discarded(NOBODY, event, text, event_id, Discard.UNROUTED)]


def _with_origin(definition: Definition, row: Row, by: Row, event_id: str) -> Row:
    """A command's event as a process manager gets it."""
    if (row.saga, row.correlation_id) != (by.saga, by.correlation_id):
        row.note(origin=Origin.COMMAND)
    elif by.kind == Kind.COMPENSATION:
        return _discarded(row.saga, row.name, row.payload or "{}", event_id, Discard.IGNORED, row.correlation_id)
    else:
        row.note(origin=Origin.OWN_COMMAND, unwindings=by.detail.unwindings)
    if row.name != definition.start_event or row.detail.origin == Origin.OWN_COMMAND:
        # It may yet be ignored, so it must not make another event of its name a duplicate. Legs still fire once.
        row.key = event_key(row.name, event_id)
    return row


def _delivery(
    definition: Definition, event: str, document: Document, text: str, event_id: str | None, own_id: str | None = None
) -> Row:
    if definition.trigger:
        kind, name = (Kind.EVENT, event) if definition.for_each else (Kind.COMMAND, definition.trigger)
        reaction = Row(definition.name, event_id or uuid4().hex, event, kind, name, text, detail=Detail(event=event))
        reaction.depth = int(kind == Kind.COMMAND)
        return reaction
    correlation_id = _correlate(definition, event, document) or own_id
    if correlation_id is None:
        if definition.kind is DefinitionKind.PROCESS_MANAGER and event != definition.start_event:
            return _discarded(definition.name, event, text, event_id, Discard.IGNORED)
        rule = definition.correlate_by
        raise MissingCorrelationError(
            f"{definition.name} finds no id in {event!r}: "
            + (f"add {rule!r} to the payload." if isinstance(rule, str) else "its correlate_by function returned None.")
        )
    key = event
    if event in definition.repeating_events:
        if event_id is None:
            raise MissingEventIdError(f"{event!r} repeats in {definition.name}, so each one needs its own event_id.")
        key = event_key(event, event_id)
    return Row(definition.name, correlation_id, key, Kind.EVENT, event, text)


def _correlate(definition: Definition, event: str, document: Document) -> str | None:
    rule = definition.correlate_by
    try:
        value = documents.look_up(document, rule) if isinstance(rule, str) else _call_rule(definition, document, event)
        return None if value is None or value is MISSING else to_id(value)
    except Exception as error:
        problem = error if isinstance(error, InputError) else f"its correlate_by function raised {error!r}"
        raise MissingCorrelationError(f"{definition.name} finds no usable id in {event!r}: {problem}.") from error


def _call_rule(definition: Definition, document: Document, event: str) -> object:
    assert definition.correlation_function
    try:
        return definition.correlation_function(document, event)
    except KeyError:
        if definition.kind is DefinitionKind.PROCESS_MANAGER and event != definition.start_event:
            return None
        raise


def _discarded(
    consumer: str, event: str, text: str, event_id: str | None, reason: str, correlation_id: str | None = None
) -> Row:
    """Without an instance the id is empty, which no instance's can be."""
    key = event_key(event, event_id or uuid4().hex)
    return Row(consumer, correlation_id or "", key, Kind.EVENT, event, text, status=Status.DISCARDED, reason=reason)


def staged_id(by: Row, number: int) -> str:
    """The event_id of the nth event of a step or command: the same on every try."""
    return f"{by.idempotency_key}-{number}"


def follow(rows: list[Row], cause: Row) -> list[Row]:
    """Links deliveries to their cause. A reaction is one deeper than it."""
    for row in rows:
        row.caused_by(cause)
        row.depth += row.kind == Kind.COMMAND
    return rows


def reactions_for(query: Row, command: str, results: list[str]) -> list[Row]:
    """A command row for each result of a policy's `for_each`. Each is its own instance, so each fails alone."""
    payload = documents.decode(query.payload or "{}")
    reactions = [
        Row(
            query.saga,
            f"{query.idempotency_key}/{number}",
            query.key,
            Kind.COMMAND,
            command,
            documents.to_text(payload | documents.decode(result)),
            detail=Detail(event=query.name, for_row=result),
        )
        for number, result in enumerate(results, 1)
    ]
    return follow(reactions, query)
