"""The command `copy`."""

from typing import Annotated

from typer import Option

from sagaops.cli.act import consent
from sagaops.cli.act.options import BriefOptions
from sagaops.cli.exits import Code
from sagaops.cli.interrupts import stopping_on_interrupt
from sagaops.cli.output.progress import progress_bar
from sagaops.cli.output.records import record_of
from sagaops.cli.session import Session
from sagaops_engine.values.text import counted


def copy_command(
    session: Session,
    to: Annotated[str, Option(metavar="URL", help="A new SQLite file, or an empty PostgreSQL database or schema.")],
    options: BriefOptions,
) -> Code:
    """Copy the whole ledger, as a backup or to another database.

    The copy is of one moment, even while workers run, and nothing in it is masked. If it fails, no ledger is left.

    Examples:
      sagaops copy --to backup.db
      sagaops copy --to postgresql://shop@localhost/shop --yes
    """
    results, operator, stderr = session.results, session.operator, session.stderr
    if options.dry_run or not options.yes:
        result = operator.copy(to, dry_run=True)
        plan = f"{_contents(result.counts)} to {result.target}, unmasked"
        if not (options.dry_run or consent.ask(session, f"Copy {plan}?")):
            return Code.REFUSED
    if not options.dry_run:
        with stopping_on_interrupt() as stop, progress_bar(stderr, "", 1000) as show:

            def tell(table: str, done: int, total: int) -> None:
                if stop.is_set():
                    stderr.line("Stopped. No copy was kept.")
                    raise KeyboardInterrupt
                show(1000 * done // max(total, 1), f"{table}: {done:,} of {total:,} records")

            result = operator.copy(to, options.reason, on_progress=tell)
    if not results.one(record_of(result) | {"dry_run": options.dry_run}):
        done = f"Copied {_contents(result.counts)} to {result.target}. The counts of every table agree."
        session.stdout.prose(f"Would copy {plan}." if options.dry_run else done)
    if result.live_workers:
        stderr.warning(
            f"The original has {counted(result.live_workers, 'live worker')}. Work that is done there after the "
            "copy began would run again from the copy. For a move, stop the workers and publishers first."
        )
    return Code.DONE


def _contents(counts: dict[str, int]) -> str:
    return f"{counted(counts['instances'], 'instance')} and {counted(counts['ledger'], 'row')}"
