"""Every error that sagaops raises on purpose. A message names the cause and the fix."""

from collections.abc import Iterable
from datetime import timedelta


class SagaopsError(Exception):
    """The root of all sagaops errors."""


class DefinitionError(SagaopsError):
    """A saga, command, policy or process manager is declared wrongly."""


class ConfigurationError(SagaopsError, ValueError):
    """A setting or a database address cannot be used."""


class InputError(SagaopsError, ValueError):
    """An event, an id or an argument cannot be accepted. Nothing was stored."""


class MissingCorrelationError(InputError):
    """A recipient of an event finds no usable id in its payload."""


class MissingEventIdError(InputError):
    """An event for a repeating step came without an `event_id`."""


class UnstorableError(InputError):
    """A value would not come back from the ledger as it went in."""


class PayloadError(SagaopsError):
    """A payload does not fit the step, leg or command that received it."""


class TransitionError(SagaopsError):
    """A step asked for a move that the saga cannot make."""


class ForwardOnlyError(TransitionError):
    """A step asked for a state that the instance is in or has been in."""


class AliasTakenError(SagaopsError):
    """A step bound an alias that another open instance holds."""


class ChildIdTakenError(SagaopsError):
    """A step started a child whose id another instance has."""


class UnstagedPublishError(SagaopsError):
    """`app.publish` was called inside a step, where a retry would publish again."""


class DispatchError(SagaopsError):
    """An earlier `dispatch` with the same idempotency key has not come to an end."""


class ServiceUnavailableError(SagaopsError):
    """A `dispatch` found its command's service down, paused or at its limits. The command did not run."""


class InterruptedTryError(SagaopsError):
    """The engine ended a try before the application's code did."""

    abandoned = False
    """The code could not be stopped, so what it was doing may still take effect."""


class StepTimeout(InterruptedTryError):
    """A step, compensation or command ran past its time limit. The traceback shows where it was."""


class WorkerLostError(InterruptedTryError):
    """A worker died or left while it held a row."""


class StepEndedError(SagaopsError):
    """A verb was called after its step or command had ended, when it could no longer have an effect."""


class WorkerStuckError(SagaopsError):
    """A worker stopped because too many abandoned tries were still running. Only a new process is rid of them."""


class LedgerError(SagaopsError):
    """The ledger's database cannot be used."""


class LedgerUnavailableError(LedgerError):
    """The database is busy, full or out of reach. Trying again may help."""


class LedgerLockedError(LedgerUnavailableError):
    """Another open transaction holds a row that this one needs."""


class LedgerDeadlockError(LedgerUnavailableError):
    """The database rolled this transaction back to break a deadlock."""


class SchemaError(LedgerError):
    """The ledger's tables are missing, or belong to another release."""


class ReadOnlyError(SagaopsError):
    """A write was asked of a ledger that was opened read-only."""


class NotFoundError(SagaopsError, LookupError):
    """No saga, instance, row or command has that name."""


class Refused(Exception):
    """Raised by a command to give a business answer, as opposed to a defect."""

    def __init__(self, reason: object = "refused") -> None:
        super().__init__(reason)
        self.reason = str(reason)


class RetryAfter(Exception):
    """Raised by a step, compensation or command to run again after a delay, at no cost in attempts.

    The delay is in seconds or a timedelta, and one below zero is none. With `uses=`, the whole service waits.
    """

    def __init__(self, delay: float | timedelta) -> None:
        seconds = delay.total_seconds() if isinstance(delay, timedelta) else delay
        if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not seconds <= _LONGEST_DELAY:
            raise InputError(f"RetryAfter takes seconds or a timedelta, up to a year, not {delay!r}.")
        super().__init__(delay)
        self.seconds = max(0.0, float(seconds))


_LONGEST_DELAY = 366 * 86400


def suggestion(wrong: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest known word, or lists a few of them."""
    from difflib import get_close_matches

    names = sorted(known)
    if nearest := get_close_matches(str(wrong), names, n=1):
        return f"Did you mean {nearest[0]!r}?"
    if not names:
        return "There are none."
    return f"Choose from: {', '.join(names[:12])}{', …' if len(names) > 12 else '.'}"
