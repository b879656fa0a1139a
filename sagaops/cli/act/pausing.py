"""The commands `pause` and `unpause`."""

from typing import Annotated, TypeAlias

from typer import Argument

from sagaops.cli import completion
from sagaops.cli.act import consent
from sagaops.cli.act.options import ActionOptions
from sagaops.cli.act.waiting import newest_row, wait_until_none
from sagaops.cli.exits import Code, UsageError
from sagaops.cli.output.records import record_of
from sagaops.cli.selection import SagaAsOption, one_saga
from sagaops.cli.session import Session

_Saga: TypeAlias = Annotated[
    str | None,
    Argument(metavar="SAGA", help="A saga, process manager or policy.", autocompletion=completion.sagas),
]


def pause_command(session: Session, options: ActionOptions, name: _Saga = None, saga: SagaAsOption = None) -> Code:
    """Hold a saga's steps and timers, and keep accepting its events.

    With --wait, it returns once no step of the saga is running.

    Examples:
      sagaops pause OrderSaga --reason 'gateway maintenance' --wait
    """
    return _set_paused(session, one_saga(name, saga), True, options)


def unpause_command(session: Session, options: ActionOptions, name: _Saga = None, saga: SagaAsOption = None) -> Code:
    """Let a paused saga go on.

    If deadlines have passed meanwhile, it counts the instances that will time out, and asks.
    With --wait, it returns once the work that was held has run.

    Examples:
      sagaops unpause OrderSaga
    """
    return _set_paused(session, one_saga(name, saga), False, options)


def _set_paused(session: Session, saga: str | None, paused: bool, options: ActionOptions) -> Code:
    results, operator, timeout = session.results, session.operator, options.timeout_seconds
    if saga is None:
        raise UsageError(f"Name the saga. Choose from: {', '.join(operator.sagas())}.")
    if not options.dry_run:
        session.require_writable()
    take = operator.pause if paused else operator.unpause
    result = take(saga, options.reason, dry_run=True)
    for warning in result.warnings:
        session.stderr.warning(warning)
    if not options.dry_run:
        if result.warnings and not (options.yes or consent.ask(session, f"Unpause {saga}?")):
            return Code.REFUSED
        result = take(saga, options.reason)
    if not results.one(record_of(result) | {"dry_run": options.dry_run}) and result:
        done = f"Would {result.action}" if options.dry_run else f"{result.action.title()}d"
        session.stdout.prose(f"{done} {saga}. {result.effect}")
    if not result:
        session.stderr.refusal(result.reason or "")
        return Code.REFUSED
    if result.obstacle:
        session.stderr.warning(result.obstacle)
    if options.dry_run or not options.wait:
        return Code.DONE
    rows = operator.rows(saga)
    awaited = (
        rows.having("status", "running") if paused else rows.having("is", "due").having("row:<=", newest_row(session))
    )
    return Code.DONE if wait_until_none(session, awaited, timeout, () if paused else [saga]) else Code.PARTLY_DONE
