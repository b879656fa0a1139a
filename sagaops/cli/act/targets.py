"""Turns ids, row numbers and filters into an action's targets."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, TypeAlias

from typer import Argument

from sagaops.cli import inputs
from sagaops.cli.exits import UsageError
from sagaops.cli.selection import InstanceFilter, require_known_groups, which
from sagaops_engine import operating
from sagaops_engine.errors import InputError, NotFoundError
from sagaops_engine.values import program
from sagaops_engine.values.text import MAX_ID_LENGTH

if TYPE_CHECKING:
    from sagaops_engine.operating import InstanceSet, Operator, RowSet, Target

Targets: TypeAlias = "list[Target] | InstanceSet | RowSet"

_NAMED_IN_ERRORS = 5


@dataclass(frozen=True)
class NamedTargets:
    ids: Annotated[
        list[str] | None,
        Argument(
            metavar="[ID]...", help="Correlation ids, or - to read them from stdin, one a line.", show_default=False
        ),
    ] = None
    row: Annotated[list[int] | None, which("--row", "This row of the ledger. Repeat it for more.", "ROW")] = None
    rows: Annotated[str | None, which("--rows", "A filter on rows, as in events --where.", "FILTER")] = None
    all: Annotated[bool, which("--all", "Every instance of --saga, or of all sagas.")] = False


def choose_targets(
    operator: "Operator", named: NamedTargets, selection: InstanceFilter, *, with_pruned: bool = False
) -> Targets:
    by_filter = selection.looks_at_instances or (selection.failure is not None and named.rows is None)
    if sum((bool(named.ids), bool(named.row), named.rows is not None, by_filter)) > 1:
        raise UsageError("Choose in one way: by ids, by --row, by --rows, or by filters such as --suspended.")
    if named.all and (named.ids or named.row):
        raise UsageError("Give --all, or name the instances or rows, but not both.")
    if named.ids:
        return _instances_called(operator, _with_stdin(named.ids), selection.saga, with_pruned)
    if named.row:
        return _rows_numbered(operator, named.row, selection.saga)
    require_known_groups(operator, selection.failure)
    chosen = _filtered(operator, named, selection)
    if chosen.is_whole and not named.all:
        if not chosen.filter:
            raise UsageError("Say which: give an id, or a set such as --suspended, --failure GROUP or --where FILTER.")
        raise UsageError(
            f"No id is given, and {chosen.filter} takes in a whole saga. Nothing was changed.\n"
            "Give an id or a narrower filter. To act on all of it, add --all."
        )
    return chosen


def _filtered(operator: "Operator", named: NamedTargets, selection: InstanceFilter) -> "InstanceSet | RowSet":
    if selection.looks_at_instances or (named.rows is None and selection.failure is None):
        return selection.instances(operator)
    rows = operator.rows(selection.saga)
    rows = rows if selection.failure is None else rows.having("failure", *selection.failure)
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


def _instances_called(operator: "Operator", ids: list[str], saga: str | None, with_pruned: bool) -> "list[Target]":
    found = operator.find_many(ids, saga, with_pruned=with_pruned)
    wrong = [*found.unknown, *found.ambiguous]
    if not wrong:
        return list(found.targets)
    if with_pruned and wrong[0] in found.ambiguous:  # `find` would overlook the pruned ones.
        raise operating.AmbiguousError(wrong[0], found.ambiguous[wrong[0]])
    try:
        instance = operator.find(wrong[0], saga)
    except NotFoundError as error:
        others = f" Nor can these be used: {_some(wrong[1:])}." if wrong[1:] else ""
        is_number = wrong[0].isdecimal() and wrong[0] in found.unknown
        hint = f" For the row with that number, give --row {wrong[0]}." if is_number else ""
        raise NotFoundError(f"{error}\nNothing was changed.{others}{hint}") from None
    if instance.correlation_id != wrong[0]:
        holder = f"{instance.saga} {instance.correlation_id!r}"
        raise NotFoundError(f"{wrong[0]!r} is an alias of {holder}, and an action takes the id. Nothing was changed.")
    raise NotFoundError(f"{wrong[0]!r} has only just appeared. Nothing was changed. Try again.")


def _rows_numbered(operator: "Operator", numbers: list[int], saga: str | None) -> "list[Target]":
    found = operator.find_rows(numbers)
    wrong = [*found.unknown, *(each.row_id for each in found.targets if saga not in (None, each.saga))]
    if wrong:
        place = f"{saga} has" if saga else "There is"
        raise NotFoundError(f"{place} no row {_some(wrong)}. Nothing was changed. See: {program.name} events")
    return list(found.targets)


def _some(names: Sequence[object]) -> str:
    more = len(names) - _NAMED_IN_ERRORS
    return ", ".join(f"{name!r:.60}" for name in names[:_NAMED_IN_ERRORS]) + (f" and {more:,} more" if more > 0 else "")
