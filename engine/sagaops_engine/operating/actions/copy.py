"""`copy`: backs up a ledger, or moves it to another database."""

from contextlib import closing

from msgspec import Struct
from sqlalchemy import Connection

from sagaops_engine.errors import ConfigurationError
from sagaops_engine.operating.shared.session import OperatorSession, checked_reason
from sagaops_engine.store import copying
from sagaops_engine.store.address import Address, DatabaseArgument
from sagaops_engine.store.copying import OnProgress
from sagaops_engine.store.database import Database
from sagaops_engine.store.operating import writing
from sagaops_engine.store.operating.snapshot import Snapshot


class CopyResult(Struct, frozen=True):
    target: str
    """Without any password."""
    counts: dict[str, int]
    """The records in each table. The copy's audit trail has one more entry, for the copying."""
    live_workers: int
    """On the original. What they do from now on is not in the copy."""


def copy_ledger(
    session: OperatorSession, to: DatabaseArgument, reason: str | None, dry_run: bool, on_progress: OnProgress | None
) -> CopyResult:
    source, address, reason = session.database, Address.parse(to), checked_reason(reason)
    if address.path and not address.path.parent.is_dir():
        raise ConfigurationError(f"There is no folder {address.path.parent} for the copy.")
    with session.reading() as snapshot:
        live_workers = sum(worker.is_live for worker in snapshot.workers)
    target, description = Database(address, clock=source.clock), f"{source.address} to {address}"
    is_new_file = not target.dialect.exists()

    def record_in_copy(connection: Connection) -> None:
        in_copy = Snapshot(target, connection, session.catalog, session.masker)
        writing.record_operation(in_copy, session.actor, "copy", reason, description)

    try:
        with closing(target):
            if dry_run:
                return CopyResult(str(address), copying.rehearse(source, target), live_workers)
            counts = copying.copy(source, target, on_progress or (lambda *_: None), record_in_copy)
    except BaseException:
        # An app would take an empty file for a new ledger. One that has tables is somebody else's.
        if is_new_file and address.path and not dry_run and not _has_tables(target):
            address.path.unlink(missing_ok=True)
        raise
    if not source.read_only:
        with session.writing() as snapshot:
            writing.record_operation(snapshot, session.actor, "copy", reason, description)
    return CopyResult(str(address), counts, live_workers)


def _has_tables(database: Database) -> bool:
    with closing(database):
        return database.revision() is not None
