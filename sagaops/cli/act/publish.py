"""The command `publish`."""

from collections import Counter
from collections.abc import Callable, Collection
from contextlib import closing, nullcontext
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from sagaops.cli import inputs
from sagaops.cli.act.duplicates import Duplicates, row_names
from sagaops.cli.act.event_files import CheckedEvents, FileEvent, checked_events
from sagaops.cli.act.options import ActionOptions
from sagaops.cli.act.waiting import newest_row, wait_for_zero, warn_of_obstacles
from sagaops.cli.exits import Code, UsageError
from sagaops.cli.interrupts import stopping_on_interrupt
from sagaops.cli.output.progress import progress_bar
from sagaops.cli.output.results import ResultLayout
from sagaops.cli.output.streams import toned
from sagaops.cli.output.tables import OutputColumn
from sagaops.cli.session import Session
from sagaops.presenting.labels import label, shown_id
from sagaops_engine import operating
from sagaops_engine.errors import LedgerError, suggestion
from sagaops_engine.values.text import counted

if TYPE_CHECKING:
    from sagaops_engine.app import App
    from sagaops_engine.operating import Receipt, RowSet

_RECEIPTS: "ResultLayout[Receipt]" = ResultLayout(
    ("saga", "correlation_id", "outcome", "event"),
    [
        OutputColumn("SAGA", lambda each: each.saga),
        OutputColumn("ID", lambda each: shown_id(each.correlation_id)),
        OutputColumn("OUTCOME", lambda each: toned(each.outcome)),
    ],
)


def publish_command(
    session: Session,
    options: ActionOptions,
    event: Annotated[str | None, Argument(metavar="[EVENT]", help="The event's name.")] = None,
    data: Annotated[str | None, Option(metavar="JSON", help="Its payload. @FILE reads it from a file.")] = None,
    event_id: Annotated[str | None, Option(metavar="ID", help="For a repeating step, or a policy.")] = None,
    header: Annotated[list[str] | None, Option(metavar="NAME=VALUE", help="A header. Repeat it for more.")] = None,
    file: Annotated[
        str | None,
        Option("--file", metavar="FILE", help="Many events: JSON lines, an array, or an export. - is stdin."),
    ] = None,
    skip: Annotated[int, Option(min=0, metavar="N", help="Leave out the file's first N events.")] = 0,
) -> Code:
    """Publish an event, or a file of them.

    It needs only the database. A file is checked whole before any of it is stored.

    Examples:
      sagaops publish order_placed --data '{"order_id": 42, "total": 40}'
      echo '{"event": "paid", "payload": {"id": 7}}' | sagaops publish --file -
    """
    if (event is None) == (file is None) or (file is not None and ((data, event_id) != (None, None) or header)):
        raise UsageError("Give either EVENT --data JSON, or --file FILE.")
    if skip and file is None:
        raise UsageError("--skip goes with --file.")
    options.check(session)
    payload = {} if data is None else inputs.json_object(data, "--data")
    app = session.helpful_app()
    session.operator = session.operator_for(app)
    session.operator.sagas()  # A wrong address is reported before a long file is read.
    if file is None:
        return _publish_one(session, app, (event or "", payload, event_id, inputs.headers(header)), options)
    checker = session.operator.event_checker()
    with checked_events(checker, file, session.stderr) as events, closing(Duplicates()) as duplicates:
        if skip > events.count:
            raise UsageError(f"--skip {skip} goes past the file's {counted(events.count, 'event')}.")
        app = app or session.app_without_code()
        app.note_copies_of(checker.traced_keys)
        return _publish_file(session, app, events, duplicates, file, skip, options)


def _publish_one(session: Session, app: "App | None", event: FileEvent, options: ActionOptions) -> Code:
    name, payload, event_id, headers = event
    before, dry_run = newest_row(session), options.dry_run
    with app.publishing_by_hand(name, headers) if app and not dry_run else nullcontext(headers) as sent:
        result = session.operator.publish(
            name, payload, event_id=event_id, headers=sent, reason=options.reason, dry_run=dry_run
        )
    receipts = result.receipts
    if not dry_run:
        session.results.many(_RECEIPTS, receipts)
    elif not session.results.one({"event": name, "recipients": [each.saga for each in receipts], "dry_run": True}):
        session.stdout.prose(
            f"{name} would go to {', '.join(map(_foreseen, receipts)) or 'nobody'}. Nothing was stored."
        )
    for warning in result.warnings:
        session.stderr.warning(warning)
    if dry_run:
        return Code.DONE
    # With --wait, 0 means that the event has had its effect. So a duplicate waits for the delivery that it repeats.
    outcomes = {each.outcome for each in receipts}
    code = Code.PARTLY_DONE if options.wait and (not receipts or outcomes & {"conflict", "erased"}) else Code.DONE
    for outcome in ("accepted", "duplicate") if options.wait else ("accepted",):
        if awaited := [each for each in receipts if each.outcome == outcome]:
            rows = _rows_for(session, name, awaited, before)
            code = max(code, _await_outcome(session, rows, {each.saga for each in awaited}, options))
    return code


def _rows_for(session: Session, name: str, receipts: "list[Receipt]", before: int) -> "RowSet":
    """The new rows of accepted receipts, or the rows that duplicates repeat."""
    rows, ids = session.operator.rows(), {each.correlation_id for each in receipts}
    by_id = all(ids)  # An event for an alias that nobody holds has no id yet.
    if receipts[0].outcome == "accepted":
        return (rows.having("id:=", *ids) if by_id else rows.having("name", name)).having("row:>", before)
    rows = rows.having("id:=", *ids) if by_id else rows.having("is", "open")
    names = row_names(session.operator, name, {each.saga for each in receipts})
    return rows.having("name", *names).where("-reason:conflict")


def _foreseen(receipt: "Receipt") -> str:
    if receipt.outcome == "erased":
        return f"{receipt.saga} (which has erased that id)"
    return receipt.saga if receipt.outcome == "accepted" else f"{receipt.saga} (as a {receipt.outcome})"


def _publish_file(
    session: Session,
    app: "App",
    events: CheckedEvents,
    duplicates: Duplicates,
    file: str,
    skip: int,
    options: ActionOptions,
) -> Code:
    before = newest_row(session)
    outcomes = Counter({"accepted": 0, "duplicate": 0, "conflict": 0})

    def count(receipts: "list[Receipt]") -> None:
        outcomes.update(each.outcome for each in receipts)
        if options.wait:
            duplicates.add(receipts)

    stored, code = (0, Code.DONE) if options.dry_run else _store(session, app, events, file, skip, count)
    if stored:
        _record(session, f"{counted(stored, 'event')} from {'stdin' if file == '-' else file}", events, options)
    if code is not Code.DONE:
        session.results.one({"events": events.count, "stored": stored, **outcomes})
        return code
    unrouted, unrouted_names = events.unrouted(skip)
    totals = {**outcomes, "unrouted": unrouted}
    if not session.results.one({"events": events.count, "stored": stored, **totals, "dry_run": options.dry_run}):
        tally = ", ".join(f"{count:,} {outcome}" for outcome, count in totals.items() if count)
        checked = f"Checked {counted(events.count, 'event')}, and stored nothing."
        session.stdout.prose(
            checked if options.dry_run else f"Published {counted(stored, 'event')}{tally and ': '}{tally}."
        )
    if events.left_out:
        session.stderr.prose(f"Left out: {counted(events.left_out, 'exported row')} with no event of its own.")
    if unrouted:
        _warn_of_unrouted(session, unrouted_names)
    if outcomes["conflict"]:
        session.suggest("A conflict differs from an earlier event, which counts. See", "events", "--reason", "conflict")
    if options.wait and not options.dry_run and (outcomes["conflict"] or outcomes["erased"] or unrouted):
        code = Code.PARTLY_DONE
    if options.wait and outcomes["duplicate"]:
        # The deliveries that they repeat are among these, and so are the new events that may let those run.
        so_far = session.operator.rows().having("row:<=", newest_row(session)).having("saga", *events.recipients)
        if not _wait_for_workers(session, so_far, events.recipients, options):
            return Code.PARTLY_DONE
        code = max(code, _judge_duplicates(session, duplicates, before))
    if not outcomes["accepted"]:
        return code
    rows = session.operator.rows().having("row:>", before)
    return max(code, _await_outcome(session, rows, events.recipients, options))


def _judge_duplicates(session: Session, duplicates: Duplicates, before: int) -> Code:
    for repeated in duplicates.repeated(session.operator, before):
        if advice := _advice_on(repeated):
            session.stderr.warning("A duplicate repeats an event that has not had its effect.")
            session.suggest(*advice)
            return Code.PARTLY_DONE
    return Code.DONE


def _record(session: Session, stored: str, events: CheckedEvents, options: ActionOptions) -> None:
    """The events are on disk by now, so an error here must not read as a failure to publish."""
    try:
        quotable = ([payload, headers] for chunk in events.chunks(0) for _, payload, _, headers in chunk)
        reason = options.reason and session.operator.without_secrets_of(options.reason, quotable)
        session.operator.record("publish", stored, reason)
    except LedgerError as error:
        session.stderr.warning(f"The audit trail has no entry for what was stored. {error}")


def _store(
    session: Session,
    app: "App",
    events: CheckedEvents,
    file: str,
    skip: int,
    on_stored: "Callable[[list[Receipt]], None]",
) -> tuple[int, Code]:
    """Each chunk is one transaction, and Ctrl-C takes effect between two."""
    done, chunk = skip, []
    try:
        with stopping_on_interrupt() as stop, progress_bar(session.stderr, "Storing", events.count) as show:
            for chunk in events.chunks(skip):
                if stop.is_set():
                    break
                on_stored(app.publish_many(chunk))
                done += len(chunk)
                show(done, f"{done:,} of {events.count:,} events")
    except (LedgerError, KeyboardInterrupt) as error:
        unsure = f"The commit of the next {len(chunk):,} was not confirmed, and none went after it."
        session.stderr.error(f"{str(error) or 'Interrupted.'}\n{_so_far(done, events)} {unsure}")
        _suggest_rest(session, file, done, "For the rest")
        _suggest_rest(session, file, done + len(chunk), "Or, if `events` shows that the commit went through")
        return done - skip, Code.PARTLY_DONE if done else Code.ERROR
    if done < events.count:
        session.stderr.error(f"Interrupted.\n{_so_far(done, events)}")
        _suggest_rest(session, file, done, "For the rest")
        return done - skip, Code.PARTLY_DONE
    return done - skip, Code.DONE


def _so_far(done: int, events: CheckedEvents) -> str:
    return f"The first {done:,} of {counted(events.count, 'event')} are stored." if done else "No event is stored."


def _suggest_rest(session: Session, file: str, skip: int, purpose: str) -> None:
    """Publishing the whole file again would make policies react again to each event that has no event_id."""
    options = (*operating.option("--file", file), *operating.option("--skip", skip or None))
    session.suggest(purpose + (", with the same input" if file == "-" else ""), "publish", *options)


def _warn_of_unrouted(session: Session, names: list[str]) -> None:
    hint = suggestion(names[0], session.operator.event_checker().handled)
    session.stderr.warning(f"Nothing handles {', '.join(names)}. Such events are kept as unrouted. {hint}")


def _wait_for_workers(session: Session, rows: "RowSet", sagas: Collection[str], options: ActionOptions) -> bool:
    return wait_for_zero(session, rows.having("is", "due", "awaiting_service").count, options.timeout_seconds, sagas)


def _await_outcome(session: Session, rows: "RowSet", sagas: Collection[str], options: ActionOptions) -> Code:
    """Says that the work is only queued, or waits for what comes of it."""
    stderr = session.stderr
    if not options.wait:
        stderr.line("Queued for a worker.")
    warn_of_obstacles(session, sagas)
    if not options.wait:
        return Code.DONE
    own = rows.having("row:<=", newest_row(session)).having("saga", *sagas).having("kind", "event", "command")
    if not _wait_for_workers(session, own, sagas, options):
        return Code.PARTLY_DONE
    statuses = ("processed", "pending", "stalled", "discarded", "refused", "failed", "in_doubt")
    counts = {status: own.having("status", status).count() for status in statuses}
    stderr.line("Outcome: " + ", ".join(f"{n:,} {label(status).words}" for status, n in counts.items() if n) + ".")
    if advice := _advice_on(own):
        session.suggest(*advice)
    return Code.PARTLY_DONE if advice else Code.DONE


def _advice_on(rows: "RowSet") -> tuple[str, ...]:
    """If one of the rows has not had its effect, why that is, and the words of a command that shows it."""
    if rows.having("is", "failing"):
        return "A step raised an error. See", "failures"
    if rows.having("status", "pending", "stalled"):
        purpose = "An event waits for its start, state or alias. See"
        return purpose, "events", "--status", "pending", "--status", "stalled"
    if rows.having("is", "unacknowledged"):
        return "An event was set aside. See", "events", "--unacknowledged"
    if rows.having("status", "discarded").having("reason", "late", "skipped"):
        return "An event was late, or has been skipped. See", "events", "--status", "discarded"
    return ()
