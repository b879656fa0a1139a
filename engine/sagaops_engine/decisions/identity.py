"""Tells a redelivery of an event from another event of the same name."""

from msgspec import Struct

from sagaops_engine.decisions.rows import Kind, Row
from sagaops_engine.values import documents
from sagaops_engine.values.text import digest


class Identity(Struct, frozen=True, array_like=True, gc=False):
    """The name, id and digest of an event. It is all that the ledger keeps of one after a pruning."""

    name: str
    event_id: str | None
    digest: str | None
    """Of the payload. None for an event that was pruned in format 0001, which kept none."""

    def is_same_event(self, other: "Identity") -> bool:
        """What only one of the two has tells them no further apart."""
        pairs = ((self.name, other.name), (self.event_id, other.event_id), (self.digest, other.digest))
        return all(mine is None or theirs is None or mine == theirs for mine, theirs in pairs)


def identity_of(row: Row) -> Identity:
    """By the payload that was published, though an operator may since have replaced it."""
    payload = row.detail.original_payload or row.payload
    payload_digest = row.digest if payload is None else digest(documents.canonical(payload))
    # A policy's row is named for its command, which a deploy can change. Its key is the event's name.
    name = row.name if row.kind == Kind.EVENT else row.key
    return Identity(name, row.event_id, payload_digest)
