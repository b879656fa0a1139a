"""The commands `mute` and `note`."""

from dataclasses import replace
from typing import Annotated

from typer import Argument, Option

from sagaops.cli import inputs
from sagaops.cli.act import consent
from sagaops.cli.act.operation import ActionRequest
from sagaops.cli.act.options import BriefOptions
from sagaops.cli.act.targets import NamedTargets
from sagaops.cli.exits import Code, UsageError
from sagaops.cli.output.records import record_of
from sagaops.cli.selection import InstanceFilter
from sagaops.cli.session import Session
from sagaops_engine import operating
from sagaops_engine.values import program


def mute(
    session: Session,
    groups: Annotated[list[str], Argument(metavar="GROUP...", help="Failure groups, as `failures` names them.")],
    options: BriefOptions,
    duration: Annotated[str | None, Option("--for", metavar="DURATION", help="How long, such as 4h.")] = None,
    off: Annotated[bool, Option("--off", help="End the mute now.")] = False,
) -> Code:
    if off == (duration is not None):
        raise UsageError("Give either --for DURATION or --off.")
    seconds = None if duration is None else inputs.seconds(duration, "--for", needs_unit=True)
    action = operating.Action("mute", options.reason, duration=seconds)
    return _act_on_groups(session, action, groups, "Unmute" if off else "Mute", options)


def note(request: ActionRequest) -> Code:
    session, named, selection, options = request.session, request.named, request.selection, request.options
    if options.reason is None and named.ids:
        *ids, text = named.ids
        named, options = replace(named, ids=ids), replace(options, reason=text)
    if not (options.reason or "").strip() or (named == NamedTargets([]) and selection == InstanceFilter()):
        raise UsageError(f"Say what the note is on, and then its text: {program.name} note ORDER-42 'customer called'")
    is_on_groups = replace(selection, failure=None) == InstanceFilter() and not (named.ids or named.row or named.rows)
    if selection.failure and is_on_groups:
        return _act_on_groups(session, operating.Action("note", options.reason), selection.failure, "Note on", options)
    return ActionRequest(session, named, selection, options).act("note")


def _act_on_groups(
    session: Session, action: "operating.Action", groups: list[str], verb: str, options: BriefOptions
) -> Code:
    results, operator, groups = session.results, session.operator, [*dict.fromkeys(groups)]
    session.require_writable(unless=options.dry_run)
    outcomes = {group: operator.act_on_group(action, group, dry_run=True) for group in groups}
    if not options.dry_run and (eligible := [group for group in groups if outcomes[group]]):
        question = f"{outcomes[eligible[0]].effect} {verb} {', '.join(eligible)}?"
        if len(groups) > 1 and not (options.yes or consent.ask(session, question)):
            return Code.REFUSED
        outcomes |= {group: operator.act_on_group(action, group) for group in eligible}
    records = [{"group": group, **record_of(outcome)} for group, outcome in outcomes.items()]
    is_for_people = not results.one({"action": action.name, "dry_run": options.dry_run, "groups": records})
    for group, outcome in outcomes.items():
        if not outcome:
            session.stderr.refusal(outcome.reason or "")
        elif is_for_people:
            lead = ("Would: ", "quiet") if options.dry_run else ("Done: ", "good")
            session.stdout.prose(f"{verb.lower()} {group}. {outcome.effect}", "", lead)
    return Code.DONE if all(outcomes.values()) else Code.PARTLY_DONE if any(outcomes.values()) else Code.REFUSED
