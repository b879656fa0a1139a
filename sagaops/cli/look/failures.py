"""The command `failures`."""

from datetime import datetime
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from sagaops.cli.output import details
from sagaops.cli.output.records import record_of
from sagaops.cli.output.results import ResultLayout
from sagaops.cli.output.streams import StyledPart
from sagaops.cli.output.tables import OutputColumn
from sagaops.cli.selection import LimitOption, SagaOption
from sagaops.cli.session import Session
from sagaops.presenting.labels import shown_id
from sagaops.presenting.times import age, dated
from sagaops.presenting.trends import trend_line
from sagaops_engine.errors import ChildIdTakenError

if TYPE_CHECKING:
    from sagaops_engine.operating import FailureGroup

_FIELDS = (
    *("id", "saga", "name", "is_undo", "error_type", "frame", "count", "failed", "retrying", "in_doubt", "unwound"),
    *("first_seen", "last_seen", "trend", "message", "traceback", "sample_id", "sample_row_id", "mute", "notes"),
)
_CANARY = 10


def failures_command(
    session: Session,
    group: Annotated[str | None, Argument(metavar="[GROUP]", help="Show this group, with a traceback.")] = None,
    saga: SagaOption = None,
    limit: LimitOption = None,
) -> None:
    """Group failed and retrying work by its cause.

    Examples:
      sagaops failures
      sagaops failures 3fa85c01
    """
    results, operator = session.results, session.operator
    if group is not None:
        return _show_group(session, operator.failure(group))
    groups = operator.failures(saga)
    nothing = f"Nothing{f' of {saga}' if saga else ''} has failed, and nothing is retrying."
    results.many(_view(operator.now()), groups, limit=limit, total=lambda: f"{len(groups):,}", if_none=nothing)
    if groups and results.is_for_people:
        for each in groups[:limit]:
            for remark in filter(None, (each.mute, *each.notes[-1:])):
                session.stdout.prose(str(remark), "", (f"{each.id}  ", "quiet"))
        session.stderr.line()
        session.suggest("For a group's traceback and what to do", "failures", groups[0].id)
    return None


def _view(now: datetime) -> "ResultLayout[FailureGroup]":
    return ResultLayout(
        _FIELDS,
        [
            OutputColumn("GROUP", lambda each: (each.id, "strong")),
            OutputColumn("COUNT", lambda each: each.count),
            OutputColumn("STATUS", _status, spare=1),
            OutputColumn("SAGA", lambda each: each.saga, spare=3),
            OutputColumn("STEP", lambda each: each.title, shrinks_to=24),
            OutputColumn("ERROR", lambda each: each.error_type.rpartition(".")[2], shrinks_to=24),
            OutputColumn("FIRST", lambda each: age(each.first_seen, now), spare=4),
            OutputColumn("LAST", lambda each: age(each.last_seen, now), spare=2),
            OutputColumn("LAST HOUR", lambda each: trend_line(each.trend), spare=5),
            OutputColumn("RAISED IN", lambda each: each.frame, spare=6),
            OutputColumn("SAMPLE", lambda each: each.message, shrinks_to=20, spare=5),
        ],
    )


def _parts(group: "FailureGroup") -> dict[str, int]:
    counts = {"failed": group.failed, "in doubt": group.in_doubt, "retrying": group.retrying, "unwound": group.unwound}
    return {words: count for words, count in counts.items() if count}


def _status(group: "FailureGroup") -> tuple[str, str]:
    if group.mute:
        return f"{'+'.join(_parts(group))}, muted", "quiet"
    return "+".join(_parts(group)), "bad" if group.failed or group.in_doubt else "warning"


def _show_group(session: Session, group: "FailureGroup") -> None:
    if session.results.one(record_of(group, _FIELDS)):
        return
    out, now = session.stdout, session.operator.now()
    out.line((f"{group.id}  {group.error_type} in {group.saga} {group.title}", "strong"))
    known: dict[str, StyledPart] = {
        "Rows": (", ".join(f"{count:,} {words}" for words, count in _parts(group).items()), _status(group)[1]),
        "Raised in": group.frame,
        "First seen": dated(group.first_seen, now),
        "Last seen": dated(group.last_seen, now),
        "Mute": str(group.mute or ""),
    }
    details.facts(out, known)
    details.notes(out, group.notes)
    details.heading(out, f"A sample: {shown_id(group.sample_id)}, row {group.sample_row_id}")
    out.text(group.traceback or group.message, indent=2)
    session.stderr.line()
    session.suggest("List its rows", "events", "--failure", group.id)
    if group.in_doubt:
        session.suggest("Find out whether each one happened, and then answer", "resolve", "--help")
    elif group.error_type == ChildIdTakenError.__name__:
        session.suggest("To let each parent go on without that child", "skip", "--failure", group.id)
    elif group.failed or group.retrying:
        canary = ["--canary", _CANARY] if group.count > _CANARY else []
        session.suggest("Once the cause is fixed, run them again", "resume", "--failure", group.id, *canary)
    if group.unwound:
        session.suggest("What was unwound cannot run again. To take it off the list", "ack", "--failure", group.id)
