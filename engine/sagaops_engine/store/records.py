"""Between table rows and the engine's Row and Instance."""

from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Any

import msgspec
from msgspec.structs import astuple

from sagaops_engine.decisions.instances import Instance, InstanceProgress
from sagaops_engine.decisions.rows import Detail, Row
from sagaops_engine.store.batches import to_json

ROW_COLUMNS = Row.__struct_fields__
OPEN_ROW_COLUMNS = ROW_COLUMNS[: ROW_COLUMNS.index("detail") + 1]
"""The rest are null while a row is open, or are written again before they are read."""
INSTANCE_COLUMNS = Instance.__struct_fields__[: Instance.__struct_fields__.index("deadline") + 1]

_NO_DETAIL = "{}"
_encode_lines = msgspec.json.Encoder().encode_lines
decode_detail = msgspec.json.Decoder(Detail).decode
decode_progress = msgspec.json.Decoder(InstanceProgress).decode


def to_row(values: Sequence[Any]) -> Row:
    """From ROW_COLUMNS or OPEN_ROW_COLUMNS."""
    row = Row(*values)
    stored: Any = row.detail
    row.detail = Detail() if stored is None else decode_detail(stored)
    return row


def to_rows(found: Iterable[Sequence[Any]]) -> list[Row]:
    """In the order recorded."""
    return sorted(map(to_row, found), key=attrgetter("id"))


def to_instance(values: Sequence[Any]) -> Instance:
    """From INSTANCE_COLUMNS, without its rows."""
    instance = Instance(*values)
    stored: Any = instance.progress
    instance.progress = decode_progress(stored)
    return instance


def detail_text(row: Row) -> str | None:
    return None if (text := to_json(row.detail)) == _NO_DETAIL else text


def row_columns(rows: Sequence[Row]) -> dict[str, Sequence[Any]]:
    columns = _by_field(rows)
    return {**columns, "detail": [None if text == _NO_DETAIL else text for text in _each_to_json(columns["detail"])]}


def instance_columns(batch: Sequence[Instance]) -> dict[str, Sequence[Any]]:
    columns = _by_field(batch)
    return {**columns, "progress": _each_to_json(columns["progress"])}


def _each_to_json(values: Sequence[object]) -> list[str]:
    return _encode_lines(values).decode().split("\n")[:-1]


def _by_field(records: Sequence[msgspec.Struct]) -> dict[str, Sequence[Any]]:
    """Several times as quick as reading each attribute."""
    return dict(zip(records[0].__struct_fields__, zip(*map(astuple, records), strict=True), strict=True))
