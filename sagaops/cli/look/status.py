"""The command `status`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from sagaops.cli.look.report import ROLLBACKS
from sagaops.cli.output import details
from sagaops.cli.output.records import record_of
from sagaops.cli.output.results import ResultLayout
from sagaops.cli.output.services import service_line, service_record
from sagaops.cli.output.streams import Stream, StyledPart
from sagaops.cli.output.tables import write_table
from sagaops.cli.session import Session
from sagaops.presenting.labels import label
from sagaops.presenting.times import age, brief
from sagaops_engine import operating
from sagaops_engine.values import program
from sagaops_engine.values.text import counted

if TYPE_CHECKING:
    from sagaops_engine.operating import Overview, SagaStatus

_CONDITIONS = ("suspended", "in_doubt", "stranded", "stalled", "retrying", "rolling_back")
_MOST_REASONS = 8
_SAGA_FIELDS = (
    *("name", "kind", "total", "active", "unstarted", "states", *_CONDITIONS, "unacknowledged"),
    *("due", "lag", "longest_running", "paused_since", "workers", "unclaimed", "unclaimed_stalled"),
)


def status_command(session: Session) -> None:
    """Show what needs attention, the workers and each saga's counts.

    Examples:
      sagaops status
      sagaops status --db postgresql://shop@localhost/shop --json
    """
    results, operator, out = session.results, session.operator, session.stdout
    overview = operator.overview()
    if results.format == "csv":
        results.many(ResultLayout((*_SAGA_FIELDS, "due_capped"), ()), map(_saga_record, overview.sagas))
    elif not results.one(_record(overview, operator.address)):
        ledger = operator.address + (" (read-only)" if operator.read_only else "")
        facts = {"Ledger": ledger, "Workers": _workers(overview), "Due work": _due(overview)}
        details.facts(out, facts | ({"Running": _running(overview)} if overview.running else {}))
        _attention(session, overview)
        if overview.mutes:
            details.heading(out, "Muted failure groups")
            for mute in overview.mutes:
                out.prose(f"{mute.group} is {mute}", "quiet", "  ")
        _rollbacks(out, overview)
        if working := [each for each in overview.services if not each.is_holding_work]:
            details.heading(out, "Services")
            for service in working:
                service_line(session, service, overview.at, "  ")
        for saga in overview.sagas:
            _saga(out, saga, overview)
        if not overview.sagas:
            out.line()
            out.prose("The ledger knows no saga yet. It learns of them when a worker starts or an event is published.")


def _counted(record: dict[str, Any], name: str) -> dict[str, Any]:
    return record | {name: record[name].value, f"{name}_capped": record[name].capped}


def _saga_record(saga: "SagaStatus") -> dict[str, Any]:
    return _counted(record_of(saga, _SAGA_FIELDS), "due")


def _record(overview: "Overview", address: str) -> dict[str, Any]:
    totals = record_of(
        overview, ("at", *_CONDITIONS, "unacknowledged", "attention", "unrouted", "lag", "workers", "running")
    )
    return {
        "database": address,
        **_counted(totals, "unrouted"),
        **record_of(overview, ("unclaimed", "unclaimed_stalled")),
        "live_workers": overview.live_workers,
        "blocked": [_counted(record_of(each), "count") for each in overview.blocked],
        **record_of(overview, ("rollbacks", "waves", "mutes")),
        "services": [service_record(each) for each in overview.services],
        "sagas": [_saga_record(saga) for saga in overview.sagas],
    }


def _workers(overview: "Overview") -> StyledPart:
    live = [worker.id for worker in overview.workers if worker.live]
    silent = [f"{each.id} silent for {age(each.seen_at, overview.at)}" for each in overview.workers if not each.live]
    named = f"{len(live)} live: {', '.join(live[:3])}{', …' if len(live) > 3 else ''}" if live else "none is running"
    return "; ".join([named, *silent[:3]]), "good" if live and not silent else "warning"


def _due(overview: "Overview") -> StyledPart:
    if overview.lag is None:
        return "none"
    total, capped = sum(saga.due.value for saga in overview.sagas), any(saga.due.capped for saga in overview.sagas)
    amount = f"{total:,}+ rows" if capped else counted(total, "row")
    return f"{amount}, the oldest for {brief(overview.lag)}", "warning" if overview.lag > 60 else ""


def _running(overview: "Overview") -> str:
    oldest = overview.running[0]
    which = f"{oldest.name} of {oldest.saga} {oldest.correlation_id}"
    return f"{counted(len(overview.running), 'step')}, the oldest for {brief(oldest.seconds)} ({which})"


def _concerns(overview: "Overview") -> Iterator[tuple[str, str, "operating.CommandLine"]]:
    """Lists what needs attention, each as a status, a sentence and a command."""
    commands = {
        "suspended": "failures",
        "in_doubt": "events --status in_doubt",
        "stranded": "list --where is:stranded",
        "stalled": "list --stalled",
        "retrying": "failures",
    }
    for condition, command in commands.items():
        if count := getattr(overview, condition):
            yield condition, f"{count:,} {label(condition).words}", operating.command_line(*command.split())
    for kind, count in overview.attention.items():
        if count:
            yield (
                "late",
                counted(count, operating.ATTENTION_REASONS[kind].noun),
                operating.command_line("events", "--where", f"attention:{kind}"),
            )
    for problem in operating.long_tries(overview, operating.Thresholds()):
        yield "stalled", f"{problem.saga} has a step that may be hung", problem.command_line
    if stalled := overview.unclaimed_stalled:
        unclaimed = operating.command_line("events", "--where", "is:unclaimed")
        yield "stalled", f"{counted(stalled, 'event')} whose alias nobody has", unclaimed
    if overview.unrouted.value:
        yield "unrouted", f"{overview.unrouted} unrouted", operating.command_line("events", "--reason", "unrouted")
    for saga in overview.sagas:
        if saga.paused_since:
            yield "paused", f"{saga.name} is paused", operating.command_line("unpause", saga.name)


def _attention(session: Session, overview: "Overview") -> None:
    out, concerns = session.stdout, list(_concerns(overview.without_muted()))
    waves = list(operating.rollback_waves(overview, operating.Thresholds()))
    held = [each for each in overview.services if each.is_holding_work]
    if not (concerns or overview.blocked or waves or held):
        out.line()
        return out.line(("✓ Nothing needs attention.", "good"))
    details.heading(out, "Needs attention")
    for service in held:
        service_line(session, service, overview.at, "  ")
    for blocked in overview.blocked:
        rows = f"{blocked.count} row{'' if blocked.count.value == 1 else 's'}"
        out.prose(f"{rows} of {blocked.saga} cannot run. {blocked.because}", "", ("  ✗ ", "bad"))
    for wave in waves:
        out.prose(wave.message, "", ("  ✗ ", "bad"))
    width = max((len(words) for _, words, _ in concerns), default=0)
    for status, words, command in concerns:
        _, sign, tone = label(status)
        out.line((f"  {sign} {words:<{width}}", tone), "  ", (session.next_command(command), "quiet"))
    return None


def _rollbacks(out: Stream, overview: "Overview") -> None:
    if reasons := overview.rollbacks:
        details.heading(out, "Rolled back in the last hour")
        write_table(out, ROLLBACKS, reasons[:_MOST_REASONS])
        if len(reasons) > _MOST_REASONS:
            out.line(
                (f"… and {counted(len(reasons) - _MOST_REASONS, 'more reason')}. See: {program.name} report", "quiet")
            )


def _saga(out: Stream, saga: "SagaStatus", overview: "Overview") -> None:
    size = f"{counted(saga.total, 'instance')}, {saga.active:,} active"
    notes: list[StyledPart] = [("  " + (size if saga.is_workflow else saga.kind), "quiet")]
    if saga.paused_since:
        notes.append((f"  paused for {age(saga.paused_since, overview.at)}", "warning"))
    out.line()
    out.line((saga.name, "strong"), *notes)
    alerts = [f"{count:,} {label(name).words}" for name in _CONDITIONS if (count := getattr(saga, name))]
    if saga.due.value:
        alerts.append(f"{saga.due} due (oldest {brief(saga.lag or 0)})")
    if alerts:
        out.prose(", ".join(alerts), "bad" if saga.suspended else "warning", "  ")
    if saga.unclaimed:
        out.prose(f"{counted(saga.unclaimed, 'event')} waiting for an alias", "quiet", "  ")
    states = [(state, count) for state, count in {"(not started)": saga.unstarted, **saga.states}.items() if count]
    width = max((len(f"{count:,}") for _, count in states), default=0)
    for state, count in states:
        out.line(f"  {count:>{width},}  {state}")
