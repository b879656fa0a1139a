"""Carries out an action on a whole saga: previews it, asks, runs it and reports."""

from typing import Annotated, Any, TypeAlias

from typer import Argument

from sagaops.cli import completion
from sagaops.cli.act import consent
from sagaops.cli.act.options import ActionOptions
from sagaops.cli.act.waiting import newest_row, wait_for_service, wait_for_zero
from sagaops.cli.exits import Code, UsageError
from sagaops.cli.output.records import record_of
from sagaops.cli.session import Session
from sagaops_engine import operating

SagaArgument: TypeAlias = Annotated[
    str | None,
    Argument(
        metavar="SAGA",
        help="A saga, process manager or policy. For a pause, also a service.",
        autocompletion=completion.sagas,
    ),
]


def act_on_saga(
    session: Session, name: "operating.ActionName", saga: str | None, options: ActionOptions, **details: Any
) -> Code:
    results, operator, timeout = session.results, session.operator, options.timeout_seconds
    if saga is None:
        raise UsageError(f"Name the saga. Choose from: {', '.join(operator.sagas())}.")
    options.check(session)
    action = operating.Action(name, options.reason, **details)
    result = operator.act(action, saga, dry_run=True)
    for warning in result.warnings:
        session.stderr.warning(warning)
    if result and not options.dry_run:
        must_ask = (result.warnings or action.handler.asks_first) and not options.yes
        if must_ask and not consent.ask(session, f"{result.effect} {name.title()} {saga}?"):
            return Code.REFUSED
        result = operator.act(action, saga)
    if not results.one(record_of(result) | {"dry_run": options.dry_run}) and result:
        done = f"Would {result.action}" if options.dry_run else f"{result.action.title()}d"
        session.stdout.prose(f"{done} {saga}. {result.effect}")
    if not result:
        session.stderr.refusal(result.reason or "")
        return Code.REFUSED
    if result.obstacle:
        session.stderr.warning(result.obstacle)
    if options.dry_run or not (options.wait and action.on_saga.waits_for):
        return Code.DONE
    if saga not in operator.outlines():
        return Code.DONE if wait_for_service(session, saga, timeout, action.on_saga.frees_work) else Code.PARTLY_DONE
    awaited = operator.rows(saga).where(action.on_saga.waits_for).having("row:<=", newest_row(session))
    needs_workers = [saga] if action.on_saga.frees_work else []
    return Code.DONE if wait_for_zero(session, awaited.count, timeout, needs_workers) else Code.PARTLY_DONE
