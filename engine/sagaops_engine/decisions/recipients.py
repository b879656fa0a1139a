"""The row that an event becomes for one consumer, and how its id is found."""

from typing import Literal

from sagaops_engine.decisions.aliases import aliased_row
from sagaops_engine.decisions.kinds import rules_for
from sagaops_engine.decisions.publications import Publication, discarded, event_row, follow, staged_id
from sagaops_engine.decisions.rows import UNADDRESSED, AliasUse, Detail, Discard, Kind, Origin, Row, event_key
from sagaops_engine.definitions.catalog import Catalog
from sagaops_engine.definitions.commands import qualified_event
from sagaops_engine.definitions.definition import Definition
from sagaops_engine.definitions.model import NOT_MINE, Keyword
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
    """A command's event. What one consumer cannot take becomes that consumer's failure, not the command's."""
    document = documents.to_document(payload)
    text = documents.to_text(document)
    publication = Publication(event, text, staged_id(cause, number), cause, True, qualified_event(cause.name, event))
    heard_as = {definition: name for name in publication.names for definition in catalog.recipients.get(name, ())}
    publication.rows = [row_or_unroutable([each], name, publication, document) for each, name in heard_as.items()]
    return publication


def row_for(consumer: Outline, name: str, publication: Publication, document: Document) -> Row:
    """Raises InputError if the event lacks an id that the consumer needs. It hears the event as `name`."""
    if consumer.trigger:
        row = _reaction(consumer, consumer.trigger, name, publication)
    elif consumer.correlations[name].path or isinstance(consumer, Definition):
        row = _addressed(consumer, name, publication, document)
    else:  # Only the consumer's own function can find the id, so a worker that has it will.
        row = event_row(consumer.name, UNADDRESSED, event_key(name, publication.random_id()), name, publication)
        row.detail = Detail(origin=Origin.COMMAND if publication.is_emitted else None)
    return follow(row, publication.cause)


def row_or_unroutable(versions: list[Outline], name: str, publication: Publication, document: Document) -> Row:
    """By the first version of a consumer that can take the event. Else a row that fails, for its operator to see."""
    problems = []
    for consumer in versions:
        try:
            return row_for(consumer, name, publication, document)
        except (MissingCorrelationError, MissingEventIdError) as error:
            problems.append(storable(str(error)))
    stand_in = f"unknown-{publication.event_id or publication.random_id()}"[:255]
    row = event_row(versions[0].name, stand_in, name, name, publication)
    row.detail = Detail(unroutable=problems[0])
    return follow(row, publication.cause)


def _reaction(policy: Outline, command: str, name: str, publication: Publication) -> Row:
    """Each reaction is an instance of its own, named by the event's id."""
    row = event_row(policy.name, publication.event_id or publication.random_id(), name, name, publication)
    row.detail = Detail(event=name)
    if not policy.for_each:
        row.kind, row.name, row.depth = Kind.COMMAND, command, 1
    return row


def _addressed(consumer: Outline, name: str, publication: Publication, document: Document) -> Row:
    cause, event_id, rules = publication.cause, publication.event_id, rules_for(consumer)
    found = find_id(consumer, name, document)
    if found is None and publication.is_emitted and cause and cause.saga == consumer.name:
        found = cause.correlation_id
    if found is NOT_MINE or (found is None and rules.ignores_without_id(consumer, name)):
        return discarded(consumer.name, name, publication, Discard.IGNORED)
    if found is None:
        raise no_id_error(consumer, name)
    key = name
    if name in consumer.repeating_events:
        if event_id is None:
            raise MissingEventIdError(f"{name!r} repeats in {consumer.name}, so each one needs its own event_id.")
        key = event_key(name, event_id)
    if alias := consumer.correlations[name].alias:
        return aliased_row(consumer.name, name, publication, AliasUse(alias, found, key))
    row = event_row(consumer.name, found, key, name, publication)
    return rules.adapt_emitted(consumer, row, publication) if publication.is_emitted else row


def find_id(consumer: Outline, name: str, document: Document) -> str | Literal[Keyword.NOT_MINE] | None:
    """The instance's id, or the value of its alias. None if the payload has none."""
    try:
        if path := consumer.correlations[name].path:
            value = documents.look_up(document, path)
        else:
            assert isinstance(consumer, Definition)
            if (value := consumer.correlation_functions[name](document, name)) is NOT_MINE:
                return NOT_MINE
        return None if value is None or value is MISSING else to_id(value)
    except Exception as error:
        if isinstance(error, KeyError) and rules_for(consumer).ignores_without_id(consumer, name):
            return None
        problem = error if isinstance(error, InputError) else f"its correlate_by function raised {error!r}"
        raise MissingCorrelationError(f"{consumer.name} finds no usable id in {name!r}: {problem}.") from error


def no_id_error(consumer: Outline, name: str) -> MissingCorrelationError:
    path = consumer.correlations[name].path
    advice = f"add {path!r} to the payload" if path else "its correlate_by function returned no id"
    return MissingCorrelationError(f"{consumer.name} finds no id in {name!r}: {advice}.")


def child_start(child: Definition, payload: object, cause: Row, number: int) -> Row:
    """The start of a child. It goes to that saga alone, under a key that a second start of the id would clash with."""
    assert child.start_event
    name, document = child.start_event, documents.to_document(payload)
    found = find_id(child, name, document)
    if not isinstance(found, str):
        raise no_id_error(child, name)
    publication = Publication(name, documents.to_text(document), f"{cause.idempotency_key}-child-{number}")
    return event_row(child.name, found, name, name, publication).caused_by(cause)


def reactions_for(query: Row, command: str, results: list[str]) -> list[Row]:
    """A command row for each result of a policy's `for_each`. Each is its own instance, so each fails alone."""
    payload, reactions = documents.decode(query.payload or "{}"), []
    for number, result in enumerate(results, 1):
        arguments = documents.to_text(payload | documents.decode(result))
        reaction = Row(query.saga, f"{query.idempotency_key}/{number}", query.key, Kind.COMMAND, command, arguments)
        reaction.detail = Detail(event=query.name, for_row=result)
        reactions.append(follow(reaction, query))
    return reactions
