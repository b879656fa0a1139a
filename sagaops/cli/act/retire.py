"""The command `retire`."""

from typing import Annotated

from typer import Argument

from sagaops.cli import completion
from sagaops.cli.act import consent
from sagaops.cli.act.options import ActionOptions
from sagaops.cli.exits import Code
from sagaops.cli.output.records import record_of
from sagaops.cli.session import Session


def retire_command(
    session: Session,
    options: ActionOptions,
    saga: Annotated[
        str, Argument(metavar="SAGA", help="A saga, process manager or policy.", autocompletion=completion.sagas)
    ],
) -> Code:
    """Stop routing events to a saga whose code is gone for good.

    It collects events again once a worker that has its code starts.

    Examples:
      sagaops retire LegacyOrder --reason 'replaced by OrderSaga'
    """
    result = session.operator.retire(saga, dry_run=True)
    for warning in result.warnings:
        session.stderr.warning(warning)
    if result and not options.dry_run:
        session.require_writable()
        if not (options.yes or consent.ask(session, f"{result.effect} Retire {saga}?")):
            return Code.REFUSED
        result = session.operator.retire(saga, options.reason)
    if not session.results.one(record_of(result) | {"dry_run": options.dry_run}) and result:
        session.stdout.prose(f"{'Would retire' if options.dry_run else 'Retired'} {saga}. {result.effect}")
    if not result:
        session.stderr.refusal(result.reason or "")
    return Code.DONE if result else Code.REFUSED
