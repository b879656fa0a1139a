"""The options of `extend`, `edit`, `restart` and `withdraw`."""

from dataclasses import asdict
from datetime import datetime
from typing import Annotated, Any

from typer import Argument, Option

from sagaops.cli import inputs
from sagaops.cli.act.operation import act, carry_out
from sagaops.cli.act.options import ActionOptions, BulkOptions
from sagaops.cli.act.targets import NamedTargets
from sagaops.cli.exits import Code, UsageError
from sagaops.cli.selection import InstanceFilter
from sagaops.cli.session import Session
from sagaops_engine import operating
from sagaops_engine.errors import InputError
from sagaops_engine.values.times import parse_timestamp


def extend(
    session: Session,
    named: NamedTargets,
    selection: InstanceFilter,
    options: BulkOptions,
    by: Annotated[str | None, Option(metavar="DURATION", help="This much later, such as 2d or 90m.")] = None,
    until: Annotated[
        str | None, Option(metavar="TIME", help="The new deadline, in UTC unless it has an offset.")
    ] = None,
) -> Code:
    if (by is None) == (until is None):
        raise UsageError("Give either --by DURATION or --until TIME.")
    if by is None:
        return act(session, "extend", named, selection, options, until=_deadline(until or ""))
    try:  # A bare number is refused, since `--by 2` would seldom mean seconds.
        seconds = operating.parse_duration(by)
    except InputError as error:
        raise UsageError(f"--by: {error}") from None
    return act(session, "extend", named, selection, options, by=seconds)


def _deadline(given: str) -> datetime:
    try:
        return parse_timestamp(given)
    except ValueError:
        raise UsageError(f"--until takes a time such as 2031-05-04T09:00+02:00, not {given!r:.40}.") from None


def edit(
    session: Session,
    named: NamedTargets,
    selection: InstanceFilter,
    options: BulkOptions,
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
    if session.shared.app:  # Its code checks a context that has a declared type.
        session.operator = session.operator_for(session.load_app())
    return act(session, "edit", named, selection, options, values=values, unset=tuple(unset or ()))


def _assignment(given: str) -> tuple[str, Any]:
    from sagaops_engine.values.context_edits import path_text, split_path

    path, rest = split_path(given)
    if not (path and rest.startswith("=")):
        raise UsageError("""--set takes a path and a JSON value, as in --set 'address.postcode="01234"'.""")
    try:
        return path_text(path), inputs.parse_json(
            rest[1:], "A string takes double quotes, inside the shell's single ones."
        )
    except InputError as error:
        raise InputError(f"The value for {path_text(path)} {error}") from None


def restart(
    session: Session,
    named: NamedTargets,
    selection: InstanceFilter,
    options: BulkOptions,
    replay: Annotated[
        list[str] | None, Option(metavar="EVENT", help="Deliver this recorded event again. Repeat it for more.")
    ] = None,
) -> Code:
    return act(session, "restart", named, selection, options, replay=tuple(replay or ()))


def withdraw(
    session: Session,
    operation: Annotated[int, Argument(metavar="OPERATION", help="Its number, as `audit` lists it.")],
    options: ActionOptions,
) -> Code:
    _ = session.results, options.timeout_seconds
    if not options.dry_run:
        session.require_writable()
    targets = session.operator.targets_of(operation)
    action = operating.Action("withdraw", options.reason, operation=operation)
    return carry_out(session, action, targets, False, BulkOptions(**asdict(options)))
