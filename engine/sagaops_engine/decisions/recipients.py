"""The row that an event becomes for one consumer, and how its id is found."""

from uuid import uuid4

from sagaops_engine.decisions.kinds import rules_for
from sagaops_engine.decisions.publications import Publication, discarded, event_row, follow, staged_id
from sagaops_engine.decisions.rows import UNADDRESSED, Detail, Discard, Kind, Origin, Row, event_key
from sagaops_engine.definitions.catalog import Catalog
from sagaops_engine.definitions.commands import qualified_event
from sagaops_engine.definitions.definition import Definition
from sagaops_engine.definitions.outline import Outline
from sagaops_engine.errors import InputError, MissingCorrelationError, MissingEventIdError
from sagaops_engine.values import documents
from sagaops_engine.values.documents import MISSING, Document
from sagaops_engine.values.text import storable, to_id, to_name


def published(
    catalog: Catalog, event: str, payload: object, event_id: object = None, cause: Row | None = None
) -> Publication:
    """An event from outside or from a saga's step. Raises InputError if a consumer in `catalog` cannot take it."""
    recipients = catalog.recipients.get(event, ()) if isinstance(event, str) else ()
    event = str.__str__(event) if recipients else to_name(event, "An event's name")
    document = documents.to_document(payload)
    text = documents.to_text(document)
    try:
        publication = Publication(event, text, None if event_id is None else to_id(event_id), cause)
    except InputError as error:
        raise InputError(f"The event_id of {event!r} cannot be used: {error}.") from None
    publication.rows = [row_for(definition, event, publication, document) for definition in recipients]
    return publication


def emitted(catalog: Catalog, cause: Row, event: str, payload: object, number: int) -> Publication:
    """A command's event. What one consumer cannot take becomes that consumer's trouble, not the command's."""
    document = documents.to_document(payload)
    text = documents.to_text(document)
    publication = Publication(event, text, staged_id(cause, number), cause, True, qualified_event(cause.name, event))
    heard_as = {definition: name for name in publication.names for definition in catalog.recipients.get(name, ())}
    publication.rows = [row_or_trouble([each], name, publication, document) for each, name in heard_as.items()]
    return publication


def row_for(consumer: Outline, name: str, publication: Publication, document: Document) -> Row:
    """Raises InputError if the event lacks an id that the consumer needs. It hears the event as `name`."""
    if consumer.trigger:
        row = _reaction(consumer, consumer.trigger, name, publication)
    elif consumer.correlate_by or isinstance(consumer, Definition):
        row = _addressed(consumer, name, publication, document)
    else:  # Only the consumer's own function can find the id, so a worker that has it will.
        row = event_row(consumer.name, UNADDRESSED, event_key(name, uuid4().hex), name, publication)
        row.detail = Detail(origin=Origin.COMMAND if publication.is_emitted else None)
    return follow(row, publication.cause) if publication.cause else row


def row_or_trouble(versions: list[Outline], name: str, publication: Publication, document: Document) -> Row:
    """By the first version of a consumer that can take the event. Else a row that fails, for its operator to see."""
    problems = []
    for consumer in versions:
        try:
            return row_for(consumer, name, publication, document)
        except (MissingCorrelationError, MissingEventIdError) as error:
            problems.append(storable(str(error)))
    stand_in = f"unknown-{publication.event_id or uuid4().hex}"[:255]
    row = event_row(versions[0].name, stand_in, name, name, publication)
    row.detail = Detail(unroutable=problems[0])
    return follow(row, publication.cause) if publication.cause else row


def _reaction(policy: Outline, command: str, name: str, publication: Publication) -> Row:
    """Each reaction is an instance of its own, named by the event's id."""
    row = event_row(policy.name, publication.event_id or uuid4().hex, name, name, publication)
    row.detail = Detail(event=name)
    if not policy.for_each:
        row.kind, row.name, row.depth = Kind.COMMAND, command, 1
    return row


def _addressed(consumer: Outline, name: str, publication: Publication, document: Document) -> Row:
    cause, event_id = publication.cause, publication.event_id
    correlation_id = _find_id(consumer, name, document)
    if correlation_id is None and publication.is_emitted and cause and cause.saga == consumer.name:
        correlation_id = cause.correlation_id
    if correlation_id is None:
        if rules_for(consumer).ignores_without_id(consumer, name):
            return discarded(consumer.name, name, publication, Discard.IGNORED)
        path = consumer.correlate_by
        raise MissingCorrelationError(
            f"{consumer.name} finds no id in {name!r}: "
            + (f"add {path!r} to the payload." if path else "its correlate_by function returned None.")
        )
    repeats = name in consumer.repeating_events
    if repeats and event_id is None:
        raise MissingEventIdError(f"{name!r} repeats in {consumer.name}, so each one needs its own event_id.")
    row = event_row(consumer.name, correlation_id, event_key(name, event_id) if repeats else name, name, publication)
    return rules_for(consumer).adapt_emitted(consumer, row, publication) if publication.is_emitted else row


def _find_id(consumer: Outline, name: str, document: Document) -> str | None:
    try:
        if consumer.correlate_by:
            value = documents.look_up(document, consumer.correlate_by)
        else:
            assert isinstance(consumer, Definition) and consumer.correlation_function
            value = consumer.correlation_function(document, name)
        return None if value is None or value is MISSING else to_id(value)
    except Exception as error:
        if isinstance(error, KeyError) and rules_for(consumer).ignores_without_id(consumer, name):
            return None
        problem = error if isinstance(error, InputError) else f"its correlate_by function raised {error!r}"
        raise MissingCorrelationError(f"{consumer.name} finds no usable id in {name!r}: {problem}.") from error


def reactions_for(query: Row, command: str, results: list[str]) -> list[Row]:
    """A command row for each result of a policy's `for_each`. Each is its own instance, so each fails alone."""
    payload, reactions = documents.decode(query.payload or "{}"), []
    for number, result in enumerate(results, 1):
        arguments = documents.to_text(payload | documents.decode(result))
        reaction = Row(query.saga, f"{query.idempotency_key}/{number}", query.key, Kind.COMMAND, command, arguments)
        reaction.detail = Detail(event=query.name, for_row=result)
        reactions.append(follow(reaction, query))
    return reactions
