"""What `y` and `Y` copy for each kind of thing."""

from sagaops.tui.acting.selection import Selectable
from sagaops.tui.acting.verbs import verbs_for
from sagaops_engine import operating
from sagaops_engine.operating import CommandLine, FailureGroup, LedgerRow, SagaInstance, ServiceStatus, command_line


def id_of(item: Selectable) -> str:
    match item:
        case SagaInstance():
            return item.correlation_id
        case LedgerRow():
            return item.correlation_id or str(item.id)
    return item.name if isinstance(item, ServiceStatus) else str(item.id)


def suggested_command(item: Selectable) -> CommandLine:
    """It may read the ledger."""
    match item:
        case SagaInstance():
            steps = item.why().steps
            return steps[0].command_line if steps else operating.about("show", item.saga, [item.correlation_id])
        case LedgerRow():
            return command_line("events", "--row", item.id)
        case FailureGroup():
            verb = next(iter(verbs_for(item)), None)
            return command_line(*([verb, "--failure"] if verb in ("resume", "ack") else ["failures"]), item.id)
    return item.command_line if isinstance(item, ServiceStatus) else command_line("audit", item.id)
