"""Puts a driver's error in words that name the cause and the mend."""

from sqlalchemy import exc

from sagaops_engine.errors import LedgerError, LedgerLockedError, LedgerUnavailableError
from sagaops_engine.store.dialect import PATIENCE, Dialect
from sagaops_engine.store.sqlite import is_busy


def explained(error: BaseException, dialect: Dialect, joined: bool) -> LedgerError:
    """`joined` says that the transaction is the caller's."""
    address = dialect.address
    if isinstance(error, exc.TimeoutError):
        return LedgerUnavailableError(f"Every connection to {address} is in use. Try again.")
    cause = getattr(error, "orig", None) or error
    kind = dialect.classify(cause)
    if is_busy(cause) and joined:
        return kind(
            f"Your transaction cannot get the write lock on {address}. Roll it back and try again; "
            "if it reads before it writes, open it with BEGIN IMMEDIATE."
        )
    if joined and getattr(cause, "sqlstate", None) in ("40001", "40P01"):
        return kind("Your transaction lost a race with another one. Roll it back and try again.")
    if is_busy(cause) or kind is LedgerLockedError:
        return kind(
            f"Another transaction has held a lock on {address} for {PATIENCE:g} seconds. "
            "If it is your own, pass it to publish as connection=; otherwise try again."
        )
    words = (str(cause).strip() or type(cause).__name__).splitlines()[0].rstrip(".")
    mend = "Check the address, and that the database is up and has room."
    return kind(f"The database at {address} says: {words}. {mend if kind is not LedgerError else ''}".strip())
