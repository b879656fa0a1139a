"""The commands `skip`, `replay`, `resolve` and `ack`."""

from dataclasses import replace
from typing import Annotated, Any

from typer import Option

from sagaops.cli import inputs
from sagaops.cli.act.operation import act
from sagaops.cli.act.options import BulkOptions
from sagaops.cli.act.targets import NamedTargets
from sagaops.cli.exits import Code, UsageError
from sagaops.cli.selection import InstanceFilter
from sagaops.cli.session import Session


def skip_command(session: Session, named: NamedTargets, selection: InstanceFilter, options: BulkOptions) -> Code:
    """Set a failed or stalled row aside.

    For a compensation, it records that you did the work by hand, and the rollback goes on. That needs --reason.

    Examples:
      sagaops skip ORDER-42 --reason 'refunded at the bank'
      sagaops skip --row 1207
    """
    return act(session, "skip", named, selection, options)


def replay_command(session: Session, named: NamedTargets, selection: InstanceFilter, options: BulkOptions) -> Code:
    """Run a failed or refused reaction again, or route an event anew.

    It works on rows, so a bare number is a row's. Routing an unrouted event needs the app.

    Examples:
      sagaops replay 1207
      sagaops replay --rows 'reason:unrouted name:order_gifted'
    """
    if named.ids and all(each.isdecimal() for each in named.ids) and selection.saga is None:
        named = replace(named, ids=None, row=[*map(int, named.ids), *(named.row or ())])
    if session.app_name:
        session.operator = session.operator_for(session.load_app())
    return act(session, "replay", named, selection, options)


def resolve_command(
    session: Session,
    named: NamedTargets,
    selection: InstanceFilter,
    options: BulkOptions,
    happened: Annotated[bool, Option("--happened", help="It took effect. Its undo is then owed.")] = False,
    not_happened: Annotated[bool, Option("--not-happened", help="It did not. That counts as a refusal.")] = False,
    run_again: Annotated[bool, Option("--run-again", help="Run it once more.")] = False,
    emit: Annotated[
        list[str] | None, Option(metavar="EVENT=JSON", help="With --happened, an event that it should have emitted.")
    ] = None,
) -> Code:
    """Answer whether a command that is in doubt happened.

    Examples:
      sagaops resolve --row 1207 --happened --emit 'WireSent={"ref": "TRF-7"}'
      sagaops resolve TRF-7 --not-happened --reason 'the bank has no trace of it'
    """
    answers = {"happened": happened, "not_happened": not_happened, "run_again": run_again}
    given = [answer for answer, is_given in answers.items() if is_given]
    if len(given) != 1:
        raise UsageError("Give one answer: --happened, --not-happened or --run-again.")
    if emit and not happened:
        raise UsageError("--emit goes with --happened.")
    events = tuple(map(_event, emit or ()))
    return act(session, "resolve", named, selection, options, answer=given[0], events=events)


def _event(given: str) -> tuple[str, dict[str, Any]]:
    name, _, payload = given.partition("=")
    if not payload:
        raise UsageError("""--emit takes a name and a payload, as in --emit 'WireSent={"ref": "TRF-7"}'.""")
    return name, inputs.json_object(payload, "--emit")


def ack_command(session: Session, named: NamedTargets, selection: InstanceFilter, options: BulkOptions) -> Code:
    """Take late, conflicting or uncommitted rows off the list.

    Examples:
      sagaops ack ORDER-42 --reason 'payment returned'
      sagaops ack --rows attention:late
    """
    return act(session, "ack", named, selection, options)
