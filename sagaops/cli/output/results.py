"""Writes a command's results in the format that was asked for."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, takewhile
from typing import Generic, Literal, TypeAlias

from sagaops.cli.output import records
from sagaops.cli.output.records import Record, record_of
from sagaops.cli.output.streams import Stream
from sagaops.cli.output.tables import Item, OutputColumn, write_table

OutputFormat: TypeAlias = Literal["table", "json", "jsonl", "csv"]

SCREENFUL = 50


@dataclass(frozen=True)
class ResultLayout(Generic[Item]):
    """One kind of result: its attributes for programs, and its columns for people."""

    fields: Sequence[str]
    columns: Sequence[OutputColumn[Item]]


class Results:
    def __init__(self, format: OutputFormat, stdout: Stream, stderr: Stream) -> None:
        self.format, self._stdout, self._stderr = format, stdout, stderr

    @property
    def is_for_people(self) -> bool:
        return self.format == "table"

    def one(self, record: Record) -> bool:
        """Writes a single result for a program. False says that a person is reading, and nothing was written."""
        record = record_of(record)
        if self.format == "csv":
            records.write_csv(self._stdout, list(record), [record])
        elif not self.is_for_people:
            self._stdout.write(records.to_json(record, 2 if self.format == "json" else None) + "\n")
        return not self.is_for_people

    def many(
        self,
        view: ResultLayout[Item],
        items: Iterable[Item],
        *,
        limit: int | None = None,
        total: Callable[[], object] | None = None,
        if_none: str = "",
    ) -> None:
        """Streams the items. With `total`, a terminal's table stops at a screenful."""
        stops = total is not None and limit is None and self.is_for_people and self._stdout.is_terminal
        rest = iter(items)
        wanted = takewhile(lambda _: not self._stdout.is_closed, islice(rest, SCREENFUL if stops else limit))
        if not self.is_for_people:
            self._write_records(view.fields, (record_of(item, view.fields) for item in wanted))
        elif not write_table(self._stdout, view.columns, wanted) and if_none:
            self._stderr.prose(if_none)
        if stops and total and next(rest, None) is not None:
            self._stderr.prose(f"Showing {SCREENFUL} of {total()}. For more, give --limit or use a pipe.", "quiet")

    def _write_records(self, fields: Sequence[str], items: Iterator[Record]) -> None:
        if self.format == "csv":
            records.write_csv(self._stdout, fields, items)
        elif self.format == "json":
            records.write_json_array(self._stdout, items)
        else:
            records.write_json_lines(self._stdout, items)
