"""The actions, their keys, and which of them are worth offering. Only a preview knows whether one really applies."""

from typing import Final, NamedTuple

from sagaops_engine.operating.failures import FailureGroup
from sagaops_engine.operating.records import LedgerRow, SagaInstance


class Verb(NamedTuple):
    name: str
    key: str
    title: str
    word: str
    """For the footer."""
    help: str
    is_final: bool = False
    """It cannot be taken back."""


VERBS: Final = {
    verb.name: verb
    for verb in (
        Verb("resume", "r", "Resume", "resume", "Run the failed step again"),
        Verb("retry_stalled", "t", "Retry stalled", "retry", "Offer the parked events again"),
        Verb("compensate", "C", "Compensate", "compensate", "Undo its steps, and end as compensated", is_final=True),
        Verb("cancel", "X", "Cancel", "cancel", "Undo its steps, and end as cancelled", is_final=True),
        Verb("skip", "S", "Skip", "skip", "Set the failed or stalled row aside", is_final=True),
        Verb("replace", "E", "Replace the payload", "edit payload", "Edit the failed row's payload, and resume"),
        Verb("replay", "R", "Replay", "replay", "Run a reaction again, or route an event anew"),
        Verb("resolve", "D", "Resolve a doubt", "resolve", "Say whether a command in doubt happened", is_final=True),
        Verb("ack", "A", "Acknowledge", "ack", "Take a row off the list of things to look at"),
        Verb("pause", "P", "Pause the saga", "pause", "Hold the saga's steps and timers"),
        Verb("unpause", "U", "Unpause the saga", "unpause", "Let the saga run again"),
    )
}


def verbs_for_instance(instance: SagaInstance) -> list[str]:
    if instance.finished:
        return []
    if instance.in_doubt:
        return ["resolve"]
    forward, fails = not instance.rolling_back, instance.suspended or instance.retrying
    offered = {
        "resume": fails,
        "retry_stalled": instance.stalled and forward and not fails,
        "compensate": forward,
        "cancel": forward,
        "skip": instance.suspended or instance.stalled,
        "replace": instance.suspended and forward,
    }
    return [name for name, applies in offered.items() if applies]


def verbs_for_row(row: LedgerRow) -> list[str]:
    is_open = row.settled_at is None
    offered = {
        "resolve": row.status == "in_doubt",
        "resume": is_open and row.failure is not None and row.status != "in_doubt",
        "replay": row.reason == "unrouted" or (row.event is not None and row.status in ("failed", "refused")),
        "retry_stalled": row.status == "stalled",
        "ack": row.attention is not None,
        "skip": is_open and row.status in ("failed", "stalled"),
        "replace": row.status == "failed" and row.kind == "event",
    }
    return [name for name, applies in offered.items() if applies]


def verbs_for_group(group: FailureGroup) -> list[str]:
    offered = {
        "resume": group.failed or group.retrying,
        "resolve": group.in_doubt,
        "skip": group.failed,
        "ack": group.unwound,
    }
    return [name for name, applies in offered.items() if applies]
