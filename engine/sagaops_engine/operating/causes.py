"""The tree of what caused what."""

from collections.abc import Iterator

from msgspec import Struct

from sagaops_engine.decisions.rows import Attention, Row
from sagaops_engine.operating.desk import Desk
from sagaops_engine.operating.records import LedgerRow, to_ledger_row
from sagaops_engine.store.operating import policy_effects, reading
from sagaops_engine.store.operating.snapshot import Snapshot

MAX_ROWS, MAX_LEVELS = 1000, 100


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


def cause_tree(desk: Desk, snapshot: Snapshot, row: LedgerRow) -> CauseTree:
    line = [row]
    while len(line) < MAX_LEVELS and (causes := reading.rows_with_ids(snapshot, [line[-1].cause_id or 0])):
        line.append(to_ledger_row(desk, snapshot, causes[0]))
    rows, level, truncated = {each.id: each for each in line}, [line[-1].id], len(line) == MAX_LEVELS
    for _ in range(2 * MAX_LEVELS):
        room = max(MAX_ROWS - len(rows), 0)
        effects = reading.effects_of(snapshot, level, room + 1)
        truncated |= len(effects) > room
        rows |= {placed.row.id or 0: to_ledger_row(desk, snapshot, placed) for placed in effects[:room]}
        if not (level := [each.id for each in rows.values() if each.cause_id in set(level)]):
            break
    nodes = {row_id: CauseNode(rows[row_id]) for row_id in sorted(rows)}
    for node in nodes.values():
        if node.row.cause_id in nodes:
            nodes[node.row.cause_id].effects.append(node)
    return CauseTree(nodes[line[-1].id], truncated or bool(level))


def depth_refusals(snapshot: Snapshot, rows: list[Row], limit: int) -> list[Row]:
    """Unacknowledged reactions that these rows led to, directly or through other policies, and that lay too deep."""
    found: list[Row] = []
    level = [row.id for row in rows if row.id] if policy_effects.has_depth_refusals(snapshot) else []
    for _ in range(MAX_LEVELS):
        if not level or len(found) >= limit:
            break
        found += policy_effects.caused_by(snapshot, level[-MAX_ROWS:], limit, attention=Attention.DEPTH)
        level = [row.id for row in policy_effects.caused_by(snapshot, level[-MAX_ROWS:], MAX_ROWS) if row.id]
    return found[:limit]
