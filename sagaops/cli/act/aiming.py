"""Turns ids, row numbers and filters into what an action is aimed at."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, TypeAlias

from typer import Argument

from sagaops.cli import inputs
from sagaops.cli.exits import UsageError
from sagaops.cli.selection import Selection, which
from sagaops_engine.errors import InputError, NotFoundError
from sagaops_engine.values.text import MAX_ID_LENGTH

if TYPE_CHECKING:
    from sagaops_engine.operating.actions import Target
    from sagaops_engine.operating.operator import Operator
    from sagaops_engine.operating.sets import InstanceSet, RowSet

Aim: TypeAlias = "list[Target] | InstanceSet | RowSet"

_NAMED_IN_ERRORS = 5


@dataclass(frozen=True)
class Named:
    ids: Annotated[
        list[str] | None,
        Argument(
            metavar="[ID]...", help="Correlation ids, or - to read them from stdin, one a line.", show_default=False
        ),
    ] = None
    row: Annotated[list[int] | None, which("--row", "This row of the ledger. Repeat it for more.", "ROW")] = None
    rows: Annotated[str | None, which("--rows", "A filter on rows, as in events --where.", "FILTER")] = None


def aim(operator: "Operator", named: Named, selection: Selection) -> Aim:
    by_filter = selection.looks_at_instances or (selection.failure is not None and named.rows is None)
    if sum((bool(named.ids), bool(named.row), named.rows is not None, by_filter)) > 1:
        raise UsageError("Choose in one way: by ids, by --row, by --rows, or by filters such as --suspended.")
    if named.ids:
        return _instances_called(operator, _with_stdin(named.ids), selection.saga)
    if named.row:
        return _rows_numbered(operator, named.row, selection.saga)
    if selection.failure is not None:
        operator.failure(selection.failure)  # A mistyped group is an error, not an empty set.
    if selection.looks_at_instances or (named.rows is None and selection.failure is None):
        if selection == Selection():
            raise UsageError("Say which: give an id, or a set such as --suspended, --failure GROUP or --where FILTER.")
        return selection.instances(operator)
    rows = operator.rows(selection.saga)
    rows = rows if selection.failure is None else rows.having("failure", selection.failure)
    return rows if named.rows is None else rows.where(named.rows)


def _with_stdin(ids: list[str]) -> list[str]:
    if "-" not in ids:
        return ids
    return [*(each for each in ids if each != "-"), *_ids_on_stdin()]


def _ids_on_stdin() -> Iterator[str]:
    with inputs.opened("-") as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_ID_LENGTH + 1), ""), 1):
            if len(given := line.removesuffix("\n")) > MAX_ID_LENGTH:
                raise InputError(
                    f"Line {number} is no id: it has over {MAX_ID_LENGTH} characters. Nothing was changed."
                )
            if given.strip():
                yield given


def _instances_called(operator: "Operator", ids: list[str], saga: str | None) -> "list[Target]":
    found = operator.find_many(ids, saga)
    wrong = [*found.unknown, *found.ambiguous]
    if not wrong:
        return list(found.targets)
    try:
        operator.find(wrong[0], saga)
    except NotFoundError as error:
        others = f" Nor can these be used: {_some(wrong[1:])}." if wrong[1:] else ""
        is_number = wrong[0].isdecimal() and wrong[0] in found.unknown
        hint = f" For the row with that number, give --row {wrong[0]}." if is_number else ""
        raise NotFoundError(f"{error}\nNothing was changed.{others}{hint}") from None
    raise NotFoundError(f"{wrong[0]!r} has only just appeared. Nothing was changed. Try again.")


def _rows_numbered(operator: "Operator", numbers: list[int], saga: str | None) -> "list[Target]":
    found = operator.find_rows(numbers)
    wrong = [*found.unknown, *(each.row_id for each in found.targets if saga not in (None, each.saga))]
    if wrong:
        place = f"{saga} has" if saga else "There is"
        raise NotFoundError(f"{place} no row {_some(wrong)}. Nothing was changed. See: sagaops events")
    return list(found.targets)


def _some(names: Sequence[object]) -> str:
    more = len(names) - _NAMED_IN_ERRORS
    return ", ".join(f"{name!r:.60}" for name in names[:_NAMED_IN_ERRORS]) + (f" and {more:,} more" if more > 0 else "")
