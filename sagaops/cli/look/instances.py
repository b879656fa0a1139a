"""The commands `list`, `show` and `why`."""

from datetime import datetime
from itertools import groupby, islice
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from sagaops.cli.exits import UsageError
from sagaops.cli.look.views import INSTANCE_FIELDS, ROW_FIELDS, instances_view
from sagaops.cli.output import details
from sagaops.cli.output.records import record_of
from sagaops.cli.output.streams import Stream, toned
from sagaops.cli.selection import CountOption, IdArgument, InstanceFilter, LimitOption, SagaOption, require_known_groups
from sagaops.cli.session import Session
from sagaops.presenting.labels import label, shown_id
from sagaops.presenting.outlook import condition_for_people, listed_aliases
from sagaops.presenting.passwords import without_passwords
from sagaops.presenting.timelines import folded
from sagaops.presenting.times import dated
from sagaops_engine.values.text import counted

if TYPE_CHECKING:
    from sagaops_engine.operating import InstanceSet, LedgerRow, Moment, SagaInstance

_NO_INSTANCES = "There are no instances yet. One appears with its first event."
_NEWEST_ROWS, _ALL_ALIASES = 100, 10**9


def list_command(
    session: Session,
    selection: InstanceFilter,
    count: CountOption = False,
    ids: Annotated[bool, Option("--ids", help="Print only the ids, one a line.")] = False,
    sort: Annotated[
        Literal["newest", "deadline", "idle"],
        Option(metavar="ORDER", help="What comes first: newest, the nearest deadline, or the longest idle."),
    ] = "newest",
    limit: LimitOption = None,
) -> None:
    """List instances, newest first.

    Examples:
      sagaops list --suspended
      sagaops list --active --sort deadline
      sagaops list --saga OrderSaga --state awaiting_payment --count
      sagaops list --where 'idle:>2h context.customer_id:881' --format csv
    """
    results, operator = session.results, session.operator
    if ids and (count or not results.is_for_people):
        raise UsageError("--ids prints plain lines, so it goes with neither --count nor a format.")
    require_known_groups(operator, selection.failure)
    found = selection.instances(operator)
    listed = found if sort == "newest" else found.sorted_by(sort)
    if count:
        session.stdout.line(str(found.capped_count(limit).value if limit else found.count()))
    elif ids:
        for instance in islice(listed, limit):
            session.stdout.line(instance.correlation_id)
            if session.stdout.is_closed:
                break
    else:
        nothing = f"No instance matches {found.filter}" if found.filter else _NO_INSTANCES
        view = instances_view(operator.now(), with_deadlines=sort == "deadline")
        results.many(view, listed, limit=limit, total=found.capped_count, if_none=nothing)
    _mention_what_no_list_holds(session, found, selection)


def _mention_what_no_list_holds(session: Session, found: "InstanceSet", selection: InstanceFilter) -> None:
    """An empty list must not read as if nothing were stuck."""
    rows, stderr = session.operator.rows(selection.saga), session.stderr
    seeks_stalled = found.asks_for("stalled")
    if seeks_stalled and rows.where("is:due kind:event"):
        stderr.warning("Some events wait for a worker. One shows as stalled only once a worker has looked at it.")
        session.suggest("To see what waits", "events", "--where", "is:due")
    if seeks_stalled and rows.where("is:unclaimed status:stalled"):
        purpose = "Some events wait for an alias, and belong to no instance yet. See"
        session.suggest(purpose, "events", "--where", "is:unclaimed")
    if selection == InstanceFilter(suspended=True) and not found and rows.where("is:failing status:failed,in_doubt"):
        session.suggest("A reaction or a command is stuck, and those are not instances. See", "failures")


def show_command(
    session: Session,
    correlation_id: IdArgument,
    saga: SagaOption = None,
    payloads: Annotated[bool, Option("--payloads", help="Put each event's payload in the timeline.")] = False,
    whole: Annotated[bool, Option("--all", help="Do not shorten a long timeline.")] = False,
) -> None:
    """Show one instance's context and timeline.

    Examples:
      sagaops show ORDER-42
      sagaops show ORDER-42 --json
    """
    results, out = session.results, session.stdout
    instance = session.operator.find(correlation_id, saga)
    limit = _NEWEST_ROWS if results.is_for_people and not whole else None
    history, timeline = instance.history(limit), instance.timeline(limit)
    trace_ids = list(dict.fromkeys(row.trace_id for row in history if row.trace_id))
    if not results.is_for_people:
        rows = [record_of(row, ROW_FIELDS) for row in history]
        parts = {"context": instance.json_context, "history": rows, "timeline": timeline, "trace_ids": trace_ids}
        others = {"aliases": instance.aliases(_ALL_ALIASES), "child_counts": instance.count_children()}
        results.one(record_of(instance, INSTANCE_FIELDS) | parts | others | {"notes": instance.notes()})
        return
    _title(out, instance)
    _facts(out, instance, session.operator.now(), trace_ids, history)
    details.notes(out, instance.notes())
    details.heading(out, "Context")
    details.document(out, instance.json_context)
    details.heading(out, "Timeline")
    if limit and (left_out := instance.count_rows() - len(history)) > 0:
        out.line((f"  … without {counted(left_out, 'older row')}. --all shows them.", "quiet"))
    _timeline(out, timeline, {row.id: row.payload for row in history if payloads and row.payload})
    _rollback(out, instance)
    for row in history:
        _failure(out, row)
    if (instance.open_children or instance.condition not in ("finished", "waiting", "running")) and out.is_terminal:
        session.stderr.line()
        session.suggest_why(instance.saga, instance.correlation_id)


def _title(out: Stream, instance: "SagaInstance") -> None:
    name = f"{instance.saga} {shown_id(instance.correlation_id)}"
    out.line(
        (name, "strong"), f"  {instance.state}" if instance.state else "", "  ", toned(condition_for_people(instance))
    )


def _facts(
    out: Stream, instance: "SagaInstance", now: datetime, trace_ids: list[str], history: "list[LedgerRow]"
) -> None:
    children = instance.count_children()
    condition = label(children.holding_up_condition or "").words
    scheduled = sorted((row.scheduled_for, row.name) for row in history if row.scheduled_for and not row.settled_at)
    later = f" and {len(trace_ids) - 1:,} later, in --json" if len(trace_ids) > 1 else ""
    details.facts(
        out,
        {
            "Run": f"{instance.run:,}" if instance.run > 1 else None,
            "Aliases": listed_aliases(instance),
            "Parent": str(instance.parent or ""),
            "Children": str(children),
            "Waits for": f"{children.holding_up}, which is {condition}" if children.holding_up else None,
            "Began": dated(instance.created_at, now),
            "In state": None if instance.finished else dated(instance.entered_at, now),
            "Deadline": dated(instance.deadline, now),
            "Scheduled": ", ".join(f"{name} at {dated(time, now)}" for time, name in scheduled),
            "Finished": dated(instance.finished_at, now),
            "Reason": instance.reason,
            "Trace": trace_ids[0] + later if trace_ids else None,
            "Stranded": instance.stranded and (f"the code lacks {instance.stranded}", "bad"),
        },
    )


def _timeline(out: Stream, moments: "list[Moment]", payloads: dict[int, object]) -> None:
    digits = max((len(str(moment.row_id or "")) for moment in moments), default=0)
    for day, of_day in groupby(folded(moments), lambda moment: moment.at.date()):
        out.line((f"  {day} UTC", "quiet"))
        for moment in of_day:
            if moment.kind == "run":
                out.line((f"  ── {moment.text} ──", "strong"))
                continue
            _, sign, tone = label("failed" if moment.kind == "attempt" else moment.status or "")
            row = f"#{moment.row_id}" if moment.row_id and moment.kind != "transition" else ""
            sign = {"transition": " ", "operator": "@"}.get(moment.kind, sign)
            lead = [(f"  {moment.at:%H:%M:%S} {row:<{digits + 1}} ", "quiet"), (f"{sign} ", tone)]
            out.prose(moment.text, tone if tone in ("bad", "warning") else "", *lead, limit=500)
            if moment.row_id in payloads and moment.kind in ("event", "command", "scheduled"):
                details.document(out, payloads.pop(moment.row_id), digits + 15)


def _rollback(out: Stream, instance: "SagaInstance") -> None:
    if instance.rolling_back:
        details.heading(out, "Rollback")
        steps = instance.rollback().steps
        for step in steps:
            _, sign, tone = label(step.status)
            name = step.name.ljust(max(len(each.name) for each in steps))
            out.line((f"  {sign} ", tone), name, "  ", toned(step.status))


def _failure(out: Stream, row: "LedgerRow") -> None:
    if row.failure:
        details.heading(out, f"#{row.id} {row.title}, in the failure group {row.failure}")
        if row.payload is not None:
            details.document(out, row.payload)
        out.text(row.error or "", indent=2)


def why_command(session: Session, correlation_id: IdArgument, saga: SagaOption = None) -> None:
    """Say what an instance waits for, and what to run next.

    Examples:
      sagaops why ORDER-42
    """
    results, out = session.results, session.stdout
    instance = session.operator.find(correlation_id, saga)
    why, notes = instance.why(), instance.notes()
    sentences = [without_passwords(sentence) for sentence in why.sentences]
    steps = [{"text": step.text, "command": session.next_command(step.command_line)} for step in why.steps]
    explained = {"condition": why.condition, "sentences": sentences, "steps": steps, "near_misses": why.near_misses}
    if results.one(record_of(instance, INSTANCE_FIELDS) | explained | {"notes": notes}):
        return
    _title(out, instance)
    out.line()
    out.prose(sentences[0], "strong")
    for sentence in sentences[1:]:
        out.prose(sentence, "", ("- ", "quiet"))
    details.notes(out, notes)
    for step in steps:
        out.line()
        out.command(step["command"], step["text"])
