"""The commands `resume`, `retry-stalled`, `compensate` and `cancel`."""

from typing import Annotated

from typer import Option

from sagaops.cli import inputs
from sagaops.cli.act.operation import act
from sagaops.cli.act.options import BulkOptions
from sagaops.cli.act.targets import NamedTargets
from sagaops.cli.exits import Code
from sagaops.cli.selection import InstanceFilter
from sagaops.cli.session import Session


def resume_command(
    session: Session,
    named: NamedTargets,
    selection: InstanceFilter,
    options: BulkOptions,
    payload: Annotated[
        str | None, Option(metavar="JSON", help="Replace the failed event's payload. @FILE reads it from a file.")
    ] = None,
) -> Code:
    """Run failed work again, or work in backoff now.

    Examples:
      sagaops resume ORDER-42
      sagaops resume ORDER-42 --payload '{"order_id": "ORDER-42", "total": 40}'
      sagaops resume --failure 3fa85c01 --canary 10 --rate 200
    """
    replacement = None if payload is None else inputs.json_object(payload, "--payload")
    return act(session, "resume", named, selection, options, payload=replacement)


def retry_stalled_command(
    session: Session, named: NamedTargets, selection: InstanceFilter, options: BulkOptions
) -> Code:
    """Offer parked events to a worker again.

    Examples:
      sagaops retry-stalled ORDER-42
      sagaops retry-stalled --stalled --saga OrderSaga
    """
    return act(session, "retry_stalled", named, selection, options)


def compensate_command(session: Session, named: NamedTargets, selection: InstanceFilter, options: BulkOptions) -> Code:
    """Undo the committed steps, and end as compensated.

    Examples:
      sagaops compensate ORDER-42 --reason 'cannot be delivered'
      sagaops compensate --where 'state:awaiting_payment idle:>2d' --dry-run
    """
    return act(session, "compensate", named, selection, options)


def cancel_command(session: Session, named: NamedTargets, selection: InstanceFilter, options: BulkOptions) -> Code:
    """Undo the committed steps, and end as cancelled.

    Examples:
      sagaops cancel ORDER-42 --reason fraud --wait
      sagaops cancel - --yes < ids.txt
    """
    return act(session, "cancel", named, selection, options)
