"""The command `dispatch`."""

from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any
from uuid import uuid4

from typer import Argument, Option

from sagaops.cli import inputs
from sagaops.cli.act.options import ActionOptions
from sagaops.cli.act.waiting import wait_for_zero, warn_of_obstacles
from sagaops.cli.exits import Code, UserCodeError, users_traceback
from sagaops.cli.look.causes import show_causes
from sagaops.cli.output.records import record_of
from sagaops.cli.output.results import ResultLayout
from sagaops.cli.session import Session
from sagaops_engine.errors import LedgerError, Refused, SagaopsError
from sagaops_engine.values import documents
from sagaops_engine.values.text import counted

if TYPE_CHECKING:
    from sagaops_engine.operating import LedgerRow
    from sagaops_engine.runtime.dispatcher import DispatchResult

_REACTION_FIELDS = ("id", "policy", "trigger", "domain", "delivered", "status", "reason", "for_row", "depth", "is_undo")
_ANSWERS = {
    "--happened": "If it happened, say so, with --emit for each event that it would have emitted",
    "--not-happened": "If it did not, count it as refused",
    "--run-again": "If it did not and should, run it again",
}


def dispatch_command(
    session: Session,
    options: ActionOptions,
    command: Annotated[str, Argument(metavar="COMMAND", help="Such as Banking::Account.Debit.")],
    data: Annotated[str | None, Option(metavar="JSON", help="Its arguments. @FILE reads them from a file.")] = None,
    idempotency_key: Annotated[str | None, Option(metavar="KEY", help="A second call with it runs nothing.")] = None,
    header: Annotated[list[str] | None, Option(metavar="NAME=VALUE", help="A header. Repeat it for more.")] = None,
) -> Code:
    """Run a command, and print the reactions that follow.

    It exits 4 if the command refuses, and 5 if the command committed and a reaction failed.

    Examples:
      sagaops dispatch Banking::Account.Debit --data '{"number": "a1", "amount": 200}'
    """
    options.check(session)
    results = session.results
    arguments = {} if data is None else inputs.json_object(data, "--data")
    headers = inputs.headers(header)
    app = session.load_app()
    declared, session.operator = app.catalog.command(command), session.operator_for(app)
    name = declared.name
    declared.function.arguments(arguments)  # A misfit is refused here, before anything is stored.
    if options.dry_run:
        if not results.one({"command": name, "effect": declared.effect, "emits": declared.emits, "dry_run": True}):
            emits = ", ".join(declared.emits) or "nothing"
            session.stdout.prose(f"{name} would run, with the effect {declared.effect}. It can emit {emits}.")
        return Code.DONE
    masker = session.masker_for(app)
    hide = partial(
        masker.free_text,
        known=masker.known_values([documents.encode(arguments, "arguments"), documents.to_text(headers)]),
    )
    session.operator.record("dispatch", name, options.reason)
    key = uuid4().hex if idempotency_key is None else idempotency_key
    try:
        result = app.dispatch(name, arguments, idempotency_key=key, headers=headers)
    except Refused as refusal:
        reason = hide(str(refusal.reason))
        results.one({"command": name, "refused": True, "reason": reason, "reactions": []})
        session.stderr.refusal(f"{name}: {reason}")
        return Code.REFUSED
    except (Exception, KeyboardInterrupt) as error:
        if declared.effect == "once" and (row := _own_row(session, name, key, "in_doubt")):
            return _report_doubt(session, row, hide(_described(error)))
        if isinstance(error, KeyboardInterrupt | LedgerError) and (row := _own_row(session, name, key, "processed")):
            return _report_cut_short(session, row, error)
        if isinstance(error, KeyboardInterrupt | SagaopsError):
            raise
        session.stderr.text(hide(_described(error)))
        raise UserCodeError(f"{name} raised the error above, which is a defect and not a refusal.") from None
    is_over = not options.wait or _wait_for_reactions(session, result, options.timeout_seconds)
    code = _report(session, name, result)
    return code if is_over else Code.PARTLY_DONE


def _described(error: BaseException) -> str:
    return str(error) if isinstance(error, SagaopsError) else users_traceback(error)


def _own_row(session: Session, name: str, key: str, status: str) -> "LedgerRow | None":
    with suppress(SagaopsError):  # The error that led here says more.
        return next(iter(session.operator.rows(name).having("id:=", key).having("status", status)), None)
    return None


def _report_cut_short(session: Session, row: "LedgerRow", error: BaseException) -> Code:
    session.results.one({"command": row.name, "id": row.id, "refused": False, "cut_short": True, "reactions": []})
    session.stderr.error(
        f"{str(error) or 'Interrupted.'}\n{row.name} had committed, as row {row.id}. Do not dispatch it again."
    )
    session.suggest("A worker runs the reactions that are left. To see them", "events", "--tree", row.id)
    return Code.PARTLY_DONE


def _report_doubt(session: Session, row: "LedgerRow", error: str) -> Code:
    session.results.one({"command": row.name, "id": row.id, "refused": False, "in_doubt": True, "reactions": []})
    session.stderr.text(error)
    session.stderr.error(
        f"{row.name} may have taken effect, and is in doubt as row {row.id}. Do not dispatch it again."
    )
    session.stderr.prose(f"Look for it in the other system, by the key {row.idempotency_key}.")
    for answer, purpose in _ANSWERS.items():
        session.suggest(purpose, "resolve", "--row", row.id, answer)
    return Code.ERROR


def _wait_for_reactions(session: Session, result: "DispatchResult", timeout: float) -> bool:
    pending = [reaction for reaction in result.reactions if reaction.status == "pending"]
    left, policies = [reaction.id for reaction in pending], {reaction.policy for reaction in pending}
    rows = session.operator.rows().having("status", "pending", "running")
    parts = (left[start : start + 100] for start in range(0, len(left), 100))
    return all(wait_for_zero(session, rows.having("row", *part).count, timeout, policies) for part in parts)


def _report(session: Session, name: str, result: "DispatchResult") -> Code:
    results, operator = session.results, session.operator
    reactions = [record_of(_as_it_is_now(session, vars(reaction))) for reaction in result.reactions]
    whole = {"command": name, "id": result.id, "refused": False, "duplicate": result.duplicate, "reactions": reactions}
    if results.format == "csv":
        results.many(ResultLayout(_REACTION_FIELDS, ()), reactions)
    elif not results.one(whole):
        show_causes(session, operator.causes(result.id), marked=result.id)
        delivered = sum(reaction["delivered"] for reaction in reactions)
        done = "had already run with this key" if result.duplicate else "committed"
        session.stderr.prose(f"{name} {done}. {delivered:,} of {counted(len(reactions), 'reaction')} delivered.")
    if pending := [reaction["policy"] for reaction in reactions if reaction["status"] == "pending"]:
        session.stderr.prose(f"Queued for a worker: {counted(len(pending), 'reaction')}.")
        warn_of_obstacles(session, set(pending))
    return Code.PARTLY_DONE if any(each["status"] in ("failed", "in_doubt") for each in reactions) else Code.DONE


def _as_it_is_now(session: Session, reaction: dict[str, Any]) -> dict[str, Any]:
    """Reads a reaction again if it may have moved on, or holds a row or a reason that may need masking."""
    if session.results.is_for_people and reaction["status"] != "pending":
        return reaction
    if reaction["status"] != "pending" and reaction["for_row"] is None and reaction["reason"] is None:
        return reaction
    row = session.operator.row(reaction["id"])
    return reaction | {"status": row.status, "delivered": row.delivered, "reason": row.summary, "for_row": row.for_row}
