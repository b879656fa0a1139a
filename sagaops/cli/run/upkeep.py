"""The commands `migrate`, `sweep` and `prune`."""

from typing import Annotated

from typer import Option

from sagaops.cli import inputs
from sagaops.cli.act import consent
from sagaops.cli.exits import Code, UsageError
from sagaops.cli.session import Session
from sagaops.presenting.times import brief
from sagaops_engine.values.text import counted


def migrate_command(session: Session) -> None:
    """Create or upgrade the ledger's tables.

    It is safe to run twice, or from several machines at once. Given the app, it also stores the definitions.

    Examples:
      sagaops migrate
      sagaops migrate --db postgresql://shop@localhost/shop
    """
    results = session.results
    session.require_writable()
    app = session.load_app(create=True) if session.app_name else session.app_without_code()
    changed, address = app.migrate(), str(app.database.address)
    if not results.one({"database": address, "changed": changed, "definitions": list(app.catalog.definitions)}):
        session.stdout.line(f"{'Migrated' if changed else 'Already up to date:'} {address}")


def sweep_command(session: Session) -> None:
    """Free the work that dead workers held.

    Workers do this by themselves.

    Examples:
      sagaops sweep
    """
    results = session.results
    session.require_writable()
    dead = (session.app_without_code() if session.db or not session.app_name else session.load_app()).sweep()
    if not results.one({"dead_workers": dead}):
        session.stdout.line(f"Freed the work of {counted(dead, 'dead worker')}." if dead else "No worker has died.")


def prune_command(
    session: Session,
    older_than: Annotated[
        str | None, Option(help="Keep what finished more recently than this.", metavar="AGE", show_default="retention")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Say how many would go, and delete nothing.")] = False,
    reason: Annotated[str | None, Option(help="Why, for the audit trail.", metavar="TEXT")] = None,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask.")] = False,
) -> Code:
    """Delete instances that finished long ago.

    Nothing failed, in doubt or waiting for ack goes, and a pruned id never starts again.
    --older-than is recorded in the audit trail, and asks first if it is below the retention.

    Examples:
      sagaops prune
      sagaops prune --older-than 30d --dry-run
    """
    results = session.results
    session.require_writable(unless=dry_run)
    # Seconds, where days were meant, would lose data.
    if older_than and inputs.with_unit(older_than) != older_than and float(older_than):
        raise UsageError(f"--older-than needs a unit, as in {older_than}d or {older_than}s.")
    kept = None if older_than is None else inputs.seconds(older_than, "--older-than")
    needs_app = session.app_name and (kept is None or not session.db)
    app = session.load_app() if needs_app else session.app_without_code()
    operator = session.operator_for(app)
    age = "longer ago than the retention" if kept is None else f"more than {brief(kept)} ago"
    if kept is not None and operator.is_below_retention(kept):
        session.stderr.warning(f"{older_than} is below the retention, so this deletes history that is meant to stay.")
        if not (dry_run or yes):
            count = operator.prunable(kept)
            doomed = f"{counted(count, 'instance')} that finished {age}"
            session.stderr.prose(f"It would prune {doomed}, and unrouted events and audit entries of that age.")
            if not consent.ask(session, "Prune them?", count if count > 1 else None):
                return Code.REFUSED
    pruned = operator.prunable(kept, retention=app.settings.retention) if dry_run else app.prune(kept, reason=reason)
    if not results.one({"pruned": pruned, "dry_run": dry_run}):
        session.stdout.line(
            f"{'Would prune' if dry_run else 'Pruned'} {counted(pruned, 'instance')} that finished {age}."
        )
    return Code.DONE
