"""The tree of what caused what."""

from typing import TYPE_CHECKING

from sagaops.cli.look.views import ROW_FIELDS, row_detail
from sagaops.cli.output.records import record_of, to_json
from sagaops.cli.output.results import ResultLayout
from sagaops.cli.output.streams import StyledPart, split, toned
from sagaops.cli.output.tables import OutputColumn, write_table
from sagaops.cli.session import Session
from sagaops.presenting.labels import shown_id
from sagaops.presenting.outlook import status_for_people
from sagaops.presenting.trees import branches
from sagaops_engine.values import program

if TYPE_CHECKING:
    from sagaops_engine.operating import CauseTree, LedgerRow

_DEEPEST_DRAWN = 12


def show_causes(session: Session, tree: "CauseTree", marked: int | None = None) -> None:
    if session.results.is_for_people:
        workflows = set(session.operator.sagas())
        columns: list[OutputColumn[tuple[str, LedgerRow]]] = [
            OutputColumn("ROW", lambda each: (str(each[1].id), "strong" if each[1].id == marked else "")),
            OutputColumn("NAME", lambda each: (each[0] + each[1].title, "strong" if each[1].id == marked else "")),
            OutputColumn("STATUS", lambda each: toned(status_for_people(each[1]))),
            OutputColumn("FOR", lambda each: _consumer(each[1], workflows), spare=2),
            OutputColumn("DETAIL", lambda each: _detail(each[1]), shrinks_to=16, spare=1),
        ]
        effects = branches(tree.root.effects, lambda node: node.effects, corner="└", deepest=_DEEPEST_DRAWN)
        write_table(session.stdout, columns, [("", tree.root.row), *((guides, node.row) for guides, node in effects)])
    else:
        placed = (record_of(row, ROW_FIELDS) | {"level": level} for level, row in tree.walk())
        session.results.many(ResultLayout((*ROW_FIELDS, "level"), ()), placed)
    if tree.truncated:
        session.stderr.warning(
            f"The tree is too large to show whole. Go on with: {program.name} events --where cause:ROW"
        )


def _consumer(row: "LedgerRow", workflows: set[str]) -> str:
    if row.saga in workflows:
        return f"{row.saga} {shown_id(row.correlation_id)}".strip()
    return "" if row.saga == row.name else row.saga


def _detail(row: "LedgerRow") -> StyledPart | None:
    said = row_detail(row)
    if row.for_row is None:
        return said
    return f"{split(said or '')[0]} for {to_json(row.for_row, ascii_only=False)}".strip()
