"""What `y` and `Y` copy for each kind of thing."""

from functools import partial

from sagaops.tui.acting.verbs import verbs_for_group
from sagaops.tui.views.base import Copyable
from sagaops_engine.operating import (
    CommandLine,
    FailureGroup,
    LedgerRow,
    OperationRecord,
    SagaInstance,
    about,
    command_line,
)


def copyable_for(item: object) -> Copyable | None:
    match item:
        case SagaInstance():
            return Copyable(item.correlation_id, partial(_next_step, item))
        case LedgerRow():
            return Copyable(item.correlation_id or str(item.id), partial(command_line, "events", "--row", item.id))
        case FailureGroup():
            return Copyable(item.id, partial(_recovery, item))
        case OperationRecord():
            return Copyable(str(item.id), partial(command_line, "audit", item.id))
    return None


def _next_step(instance: SagaInstance) -> CommandLine:
    steps = instance.why().steps
    return steps[0].command_line if steps else about("show", instance.saga, [instance.correlation_id])


def _recovery(group: FailureGroup) -> CommandLine:
    likeliest = next(iter(verbs_for_group(group)), None)
    if likeliest in ("resume", "ack"):
        return command_line(likeliest, "--failure", group.id)
    return command_line("failures", group.id)
