"""Offers a conflicting event in place of one that failed, which may have been made by hand before the real one came."""

from sagaops_engine.decisions.restarts import holds_its_name
from sagaops_engine.decisions.rows import Attention, Kind, Row
from sagaops_engine.operating.explain.draft import MOST_ROWS, Draft
from sagaops_engine.values import documents

_LONGEST_SPELT_OUT = 1000


def offer_conflicting_payloads(draft: Draft, failed: Row) -> None:
    conflicts = [row for row in draft.rows if row.attention == Attention.CONFLICT and _could_replace(row, failed)]
    for row in conflicts[-MOST_ROWS:]:
        payload = row.payload or "{}"
        text = f"If the {row.name} that conflicts with it (row {row.id}) is the real one, run that instead."
        if len(payload) > _LONGEST_SPELT_OUT or draft.snapshot.masker.text(payload, row.detail.secrets) != payload:
            draft.offer(text, "resume", payload_of=row.id)
        else:
            draft.offer(text, "resume", payload=documents.decode(payload))


def _could_replace(conflict: Row, failed: Row) -> bool:
    if failed.kind != Kind.EVENT or conflict.name != failed.name or (conflict.id or 0) < (failed.id or 0):
        return False
    is_its_rival = holds_its_name(failed) or conflict.event_id == failed.event_id
    return is_its_rival and not documents.same(conflict.payload or "{}", failed.payload or "{}")
