"""The commands `health` and `metrics`."""

from typing import Annotated, Any

from typer import Option

from sagaops.cli import inputs
from sagaops.cli.exits import Code
from sagaops.cli.output.results import ResultLayout
from sagaops.cli.output.services import service_line, service_record
from sagaops.cli.session import Session
from sagaops_engine import operating
from sagaops_engine.errors import LedgerUnavailableError

_FIELDS = ("kind", "saga", "message", "command")


def _most(what: str, **details: Any) -> Any:
    return Option(min=0, metavar="N", help=f"The most {what} to put up with.", **details)


def health_command(
    session: Session,
    max_suspended: Annotated[int, _most("suspended instances")] = 0,
    max_in_doubt: Annotated[int, _most("commands in doubt")] = 0,
    max_stranded: Annotated[int, _most("stranded instances")] = 0,
    max_stalled: Annotated[int | None, _most("stalled instances", show_default="any")] = None,
    max_unclaimed: Annotated[int | None, _most("stalled events whose alias nobody has", show_default="any")] = None,
    max_depth_refusals: Annotated[int, _most("commands refused by max_depth")] = 0,
    max_unacknowledged: Annotated[int | None, _most("rows waiting for ack", show_default="any")] = None,
    max_unacknowledged_age: Annotated[str, Option(metavar="AGE", help="How long a row may wait for ack.")] = "15m",
    max_lag: Annotated[str, Option(metavar="AGE", help="How long due work may wait.")] = "60s",
    max_unattended: Annotated[str, Option(metavar="AGE", help="How long it may wait with no live worker.")] = "10s",
    max_running: Annotated[str, Option(metavar="AGE", help="How long one attempt of a step may run.")] = "5m",
    max_down: Annotated[str, Option(metavar="AGE", help="How long work may wait for a service that is down.")] = "15m",
    max_paused: Annotated[str, Option(metavar="AGE", help="How long a service with work may be paused.")] = "1h",
    max_rollback_wave: Annotated[int, _most("rollbacks in a sudden wave")] = 10,
) -> Code:
    """Exit 6 if something needs a person, for monitors and probes.

    A database that is out of reach is a problem too.

    Examples:
      sagaops health
      sagaops health --max-suspended 20 --max-lag 5m --json
    """

    results, out = session.results, session.stdout
    thresholds = operating.Thresholds(
        suspended=max_suspended,
        in_doubt=max_in_doubt,
        stranded=max_stranded,
        stalled=max_stalled,
        unclaimed_stalled=max_unclaimed,
        depth_refusals=max_depth_refusals,
        unacknowledged=max_unacknowledged,
        unacknowledged_age=inputs.seconds(max_unacknowledged_age, "--max-unacknowledged-age"),
        lag=inputs.seconds(max_lag, "--max-lag"),
        unattended=inputs.seconds(max_unattended, "--max-unattended"),
        running=inputs.seconds(max_running, "--max-running"),
        service_down=inputs.seconds(max_down, "--max-down"),
        service_paused=inputs.seconds(max_paused, "--max-paused"),
        rollback_wave=max_rollback_wave,
    )

    def records(found: "list[operating.Problem]") -> list[dict[str, str | None]]:
        values = (
            (each.kind, each.saga or None, each.message, session.next_command(each.command_line)) for each in found
        )
        return [dict(zip(_FIELDS, each, strict=True)) for each in values]

    overview, tolerated = None, []
    try:
        overview = session.operator.overview()
        problems = records(operating.problems(overview, thresholds))
        tolerated = records(operating.tolerated(overview, thresholds))
    except LedgerUnavailableError as error:
        problems = [dict.fromkeys(_FIELDS) | {"kind": "unreachable", "message": str(error)}]
    services = overview.services if overview else []
    report = {"healthy": not problems, "problems": problems, "tolerated": tolerated}
    if results.format == "csv":
        results.many(ResultLayout(_FIELDS, ()), problems)
    elif not results.one({**report, "services": [*map(service_record, services)]}):
        if not problems:
            is_troubled = tolerated or any(service.is_holding_work for service in services)
            out.line(("✓ Healthy: nothing is past its threshold." if is_troubled else "✓ Healthy.", "good"))
        for sign, tone, found in (("✗ ", "bad", problems), ("! ", "warning", tolerated)):
            for each in found:
                out.prose(each["message"] or "", "", (sign, tone))
                if each["command"]:
                    out.command(each["command"])
        reported = {each["saga"] for each in problems if each["kind"] in ("service_down", "service_paused")}
        for service in services:
            if overview and service.name not in reported:
                service_line(session, service, overview.at)
    return Code.PROBLEM_FOUND if problems else Code.DONE


def metrics_command(session: Session) -> None:
    """Print the ledger's figures as Prometheus text.

    Examples:
      sagaops metrics > /var/lib/node_exporter/sagaops.prom
    """
    from sagaops.integrations.prometheus import metrics_text

    session.format_among(["prometheus"])
    session.stdout.write(metrics_text(session.operator))
