"""Masks rows' payloads. One that a step, a leg or a command made may hold a secret of its maker under another name."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

from sagaops_engine.decisions.rows import Row
from sagaops_engine.store.operating.snapshot import Snapshot

Decoder: TypeAlias = Callable[[str | None], Any]


def payload_decoders(snapshot: Snapshot, rows: Sequence[Row]) -> list[Decoder]:
    """For each row, a function that decodes and masks its payload. It reads nothing for events from outside."""
    copied = snapshot.secret_sources().copied_secrets(rows)
    return [partial(snapshot.masker.decode, copied_from=copied.get(row.id, ())) for row in rows]


def shown_payloads(snapshot: Snapshot, rows: Sequence[Row]) -> list[Any]:
    return [decode(row.payload) for row, decode in zip(rows, payload_decoders(snapshot, rows), strict=True)]
