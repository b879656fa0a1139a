"""Turns a driver's error into one that names the cause and the fix."""

from sqlalchemy import exc

from sagaops_engine.errors import LedgerError, LedgerUnavailableError
from sagaops_engine.store.dialects import LOCK_TIMEOUT, Dialect


def driver_error(error: BaseException) -> BaseException:
    """The driver's own error, if SQLAlchemy has wrapped it."""
    return getattr(error, "orig", None) or error


def to_ledger_error(error: BaseException, dialect: Dialect, joined: bool) -> LedgerError:
    """`joined` says that the transaction is the caller's."""
    address = dialect.address
    if isinstance(error, exc.TimeoutError):
        return LedgerUnavailableError(f"Every connection to {address} is in use. Try again.")
    cause = driver_error(error)
    kind = LedgerUnavailableError if getattr(error, "connection_invalidated", False) else dialect.classify(cause)
    if joined and (advice := dialect.advice_for_caller(cause)):
        return kind(advice)
    if dialect.is_lock_timeout(cause):
        return kind(
            f"Another transaction has held a lock on {address} for {LOCK_TIMEOUT:g} seconds. "
            "If it is your own, pass it to publish as connection=; otherwise try again."
        )
    words = (str(cause).strip() or type(cause).__name__).splitlines()[0].rstrip(".")
    fix = "" if kind is LedgerError else " Check the address, and that the database is up and has room."
    return kind(f"The database at {address} says: {words}.{fix}")
