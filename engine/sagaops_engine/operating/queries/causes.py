"""The tree of what caused what."""

from collections.abc import Iterator

from msgspec import Struct

from sagaops_engine.operating.queries.records import LedgerRow, to_ledger_row
from sagaops_engine.operating.shared.session import OperatorSession
from sagaops_engine.store.operating import reading
from sagaops_engine.store.operating.policy_effects import MAX_LEVELS, MAX_ROWS
from sagaops_engine.store.operating.snapshot import Snapshot


class CauseNode(Struct):
    row: LedgerRow
    effects: "list[CauseNode]" = []


class CauseTree(Struct, frozen=True):
    root: CauseNode
    truncated: bool
    """It leaves some rows out, though never the one that was asked for."""

    def walk(self) -> Iterator[tuple[int, LedgerRow]]:
        """Each row with its depth in the tree, causes before their effects."""
        stack = [(0, self.root)]
        while stack:
            depth, node = stack.pop()
            yield depth, node.row
            stack += [(depth + 1, effect) for effect in reversed(node.effects)]


def cause_tree(session: OperatorSession, snapshot: Snapshot, row: LedgerRow) -> CauseTree:
    line = [row]
    while len(line) < MAX_LEVELS and (causes := reading.rows_with_ids(snapshot, [line[-1].cause_id or 0])):
        line.append(to_ledger_row(session, snapshot, causes[0]))
    rows, level, truncated = {each.id: each for each in line}, [line[-1].id], len(line) == MAX_LEVELS
    finder = reading.Effects(snapshot)
    for _ in range(2 * MAX_LEVELS):
        room = max(MAX_ROWS - len(rows), 0)
        effects = finder.of({each: (rows[each].saga, rows[each].correlation_id) for each in level}, room + 1)
        truncated |= len(effects) > room
        rows |= {stored.row.id or 0: to_ledger_row(session, snapshot, stored) for stored in effects[:room]}
        causes_here = set(level)
        if not (level := [each.id for each in rows.values() if each.cause_id in causes_here]):
            break
    nodes = {row_id: CauseNode(rows[row_id]) for row_id in sorted(rows)}
    for node in nodes.values():
        if node.row.cause_id in nodes:
            nodes[node.row.cause_id].effects.append(node)
    return CauseTree(nodes[line[-1].id], truncated or bool(level))
