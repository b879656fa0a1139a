"""Each reason for which a settled row waits for `ack`, in the words that every tool shows."""

from typing import Final, NamedTuple

from sagaops_engine.decisions.rows import Attention


class AttentionReason(NamedTuple):
    noun: str
    """What such a row is called in a count."""
    explanation: str
    """Completes a sentence that begins with the row's name."""


ATTENTION_REASONS: Final = {
    Attention.LATE: AttentionReason(
        "late event", "came too late to run. If it stands for money or goods, reconcile that by hand."
    ),
    Attention.CONFLICT: AttentionReason(
        "conflicting event", "came again with a different payload. The first one counts."
    ),
    Attention.UNCOMMITTED: AttentionReason(
        "uncommitted step", "was tried and never committed, so it may have had effects that the rollback does not undo."
    ),
    Attention.ABANDONED: AttentionReason(
        "unsure rollback",
        "began a rollback after an attempt was abandoned. That may still take effect, and nothing would undo it.",
    ),
    Attention.DEFECT: AttentionReason(
        "unwound command", "failed with an error, so the process unwound as it does for a refusal."
    ),
    Attention.CHILD: AttentionReason(
        "stray child", "tells of a child that did not end as its parent did. Reconcile the two by hand."
    ),
    Attention.DEPTH: AttentionReason(
        "depth refusal", "never ran, because it lay deeper in a chain of reactions than max_depth allows."
    ),
}
