"""The options of `extend`, `edit`, `restart` and `withdraw`."""

from dataclasses import asdict
from datetime import datetime
from typing import Annotated, Any

from typer import Argument, Option

from sagaops.cli import inputs
from sagaops.cli.act.operation import ActionRequest, ActionRun
from sagaops.cli.act.options import ActionOptions, BulkOptions
from sagaops.cli.exits import Code, UsageError
from sagaops.cli.session import Session
from sagaops_engine import operating
from sagaops_engine.errors import InputError
from sagaops_engine.values.times import parse_timestamp


def extend(
    request: ActionRequest,
    by: Annotated[str | None, Option(metavar="DURATION", help="This much later, such as 2d or 90m.")] = None,
    until: Annotated[
        str | None, Option(metavar="TIME", help="The new deadline, in UTC unless it has an offset.")
    ] = None,
) -> Code:
    if (by is None) == (until is None):
        raise UsageError("Give either --by DURATION or --until TIME.")
    if by is None:
        return request.act("extend", until=_deadline(until or ""))
    return request.act("extend", by=inputs.seconds(by, "--by", needs_unit=True))


def _deadline(given: str) -> datetime:
    try:
        return parse_timestamp(given)
    except ValueError:
        raise UsageError(f"--until takes a time such as 2031-05-04T09:00+02:00, not {given!r:.40}.") from None


def edit(
    request: ActionRequest,
    assignments: Annotated[
        list[str] | None, Option("--set", metavar="PATH=JSON", help="A new value. Repeat it for more.")
    ] = None,
    unset: Annotated[list[str] | None, Option(metavar="PATH", help="A value to remove. Repeat it for more.")] = None,
) -> Code:
    if not (assignments or unset):
        raise UsageError("""Say what to change, as in --set 'address.postcode="01234"'.""")
    values = dict(map(_assignment, assignments or ()))
    if len(values) < len(assignments or ()):
        raise UsageError("--set names one path twice.")
    if (session := request.session).shared.app:  # Its code checks a context that has a declared type.
        session.operator = session.operator_for(session.load_app())
    return request.act("edit", values=values, unset=tuple(unset or ()))


def _assignment(given: str) -> tuple[str, Any]:
    from sagaops_engine.values.context_edits import path_text, split_path

    path, rest = split_path(given)
    if not (path and rest.startswith("=")):
        raise UsageError("""--set takes a path and a JSON value, as in --set 'address.postcode="01234"'.""")
    try:
        value = inputs.parse_json(rest[1:], "A string takes double quotes, inside the shell's single ones.")
    except InputError as error:
        raise InputError(f"The value for {path_text(path)} {error}") from None
    return path_text(path), value


def restart(
    request: ActionRequest,
    replay: Annotated[
        list[str] | None, Option(metavar="EVENT", help="Deliver this recorded event again. Repeat it for more.")
    ] = None,
) -> Code:
    return request.act("restart", replay=tuple(replay or ()))


def withdraw(
    session: Session,
    operation: Annotated[int, Argument(metavar="OPERATION", help="Its number, as `audit` lists it.")],
    options: ActionOptions,
) -> Code:
    options.check(session)
    try:
        targets = session.operator.targets_of(operation)
    except InputError as error:  # The operation exists, and has no row to take back.
        session.stderr.error(str(error))
        return Code.REFUSED
    action = operating.Action("withdraw", options.reason, operation=operation)
    return ActionRun(session, action, targets, False, BulkOptions(**asdict(options))).carry_out()
