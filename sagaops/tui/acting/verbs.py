"""The console's actions, and those that are worth offering for what is under the cursor."""

from typing import Final

from sagaops.presenting.actions import ACTION_TEXTS, Verb
from sagaops_engine.operating import FailureGroup, LedgerRow, SagaInstance, ServiceStatus

VERBS: Final[dict[str, Verb]] = {name: text.verb for name, text in ACTION_TEXTS.items() if text.verb}
VERBS["replace"] = Verb(  # It is `resume` with a payload.
    "E",
    "Replace the payload",
    "edit payload",
    "Edit the failed row's payload, and resume",
    for_instance=lambda it: it.suspended and not (it.rolling_back or it.in_doubt),
    for_row=lambda row: row.status == "failed" and row.kind in ("event", "scheduled") and not row.settled_at,
)
VERBS["publish"] = Verb(  # It is no action, since an event goes to all its consumers.
    "I",
    "Publish its event",
    "publish",
    "Publish the event that it waits for",
    for_instance=lambda it: it.condition in ("stalled", "waiting", "unstarted"),
)
_TESTS: Final[dict[type, str]] = {
    SagaInstance: "for_instance",
    LedgerRow: "for_row",
    FailureGroup: "for_group",
    ServiceStatus: "for_service",
}


def verbs_for(item: object) -> list[str]:
    field = _TESTS.get(type(item), "")
    return [name for name, verb in VERBS.items() if (applies := getattr(verb, field, None)) and applies(item)]
