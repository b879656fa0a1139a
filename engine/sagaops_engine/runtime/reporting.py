"""Tells the log and the application's hook what a commit has changed."""

import logging
from collections.abc import Callable, Sequence

from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.outcomes import Raised
from sagaops_engine.decisions.rows import Row, Status
from sagaops_engine.runtime.jobs import Result
from sagaops_engine.runtime.log_masking import KNOWN_VALUES, log_masking
from sagaops_engine.settings import FailedAttempt
from sagaops_engine.values.secret_values import KnownValues

log = logging.getLogger("sagaops.worker")
log.addFilter(log_masking)
logging.getLogger("sagaops").addHandler(logging.NullHandler())


class Reporter:
    def __init__(self, on_failure: Callable[[FailedAttempt], object] | None) -> None:
        self._on_failure = on_failure
        self.on_commit: Callable[[Sequence[Result]], object] | None = None

    def notable_rows(self, batch: Sequence[Instance]) -> list[Row]:
        """Call it before `save_effects`. Rows that went well are notable only at the DEBUG level."""
        every = log.isEnabledFor(logging.DEBUG)
        notable = []
        for instance in batch:
            changes = instance.changes
            # Without a new failure, a row's `failure` is that of an earlier try, which has been reported.
            if (has_failed := changes.failures or changes.is_out_of_tries) or every:
                for row in (*changes.rows.values(), *changes.added):
                    if has_failed if _is_failing(row) else every and row.settled_at is not None:
                        notable.append(row)
        return notable

    def rows_changed(self, notable: Sequence[Row], results: Sequence[Result]) -> None:
        """Call it once the commit is on disk."""
        if self.on_commit:
            self.on_commit(results)
        if not notable:
            return
        errors = {each.job.row.id: each.outcome.error for each in results if isinstance(each.outcome, Raised)}
        instances = {each.job.row.id: each.job.instance for each in results}
        for row in notable:
            if _is_failing(row):
                self._failed(row, errors.get(row.id), instances.get(row.id))
            else:
                _log(
                    logging.DEBUG,
                    row,
                    "%s",
                    masked(row.reason, row, instances.get(row.id)) if row.reason else row.status,
                )

    def lease_lost(self, row: Row) -> None:
        _log(logging.WARNING, row, "is no longer this worker's, so its result was dropped")

    def _failed(self, row: Row, error: BaseException | None, instance: Instance | None) -> None:
        last, will_retry = row.detail.tries[-1], row.status == Status.PENDING
        stopped = "has failed" if row.status == Status.FAILED else f"is {row.status}"
        level, fate = (logging.WARNING, "will be tried again") if will_retry else (logging.ERROR, stopped)
        after = f" after attempt {row.attempts}" if row.attempts else ""
        message = masked(last.message, row, instance)
        message = message if message.isprintable() else repr(message)  # No text may forge a log line.
        _log(level, row, "%s%s: %s", fate, after, f"{last.error_type}: {message}" if message else last.error_type)
        if self._on_failure:
            error = RecordedError(f"{last.error_type}: {last.message}") if error is None else error
            try:
                self._on_failure(FailedAttempt(row.saga, row.correlation_id, row.name, row.attempts, error, will_retry))
            except (Exception, SystemExit):
                log.exception("The on_failure hook raised", extra={KNOWN_VALUES: _known_values(row, instance)})


def _is_failing(row: Row) -> bool:
    return bool(row.failure) or row.status == Status.FAILED


class RecordedError(Exception):
    """Stands for a failure that no step raised, such as a worker's death or a move to a visited state."""


def _known_values(row: Row, instance: Instance | None) -> KnownValues:
    """The secrets that the step was given. The logger's filter knows only the shapes of secrets."""
    own = (row.payload, row.detail.secrets, row.detail.for_row, row.detail.headers)
    of_instance = (instance.context, instance.progress.secrets) if instance else ()
    return log_masking.masker.known_values((*own, *of_instance), row.correlation_id)


def masked(text: str, row: Row, instance: Instance | None) -> str:
    return log_masking.masker.free_text(text, _known_values(row, instance))


def _log(level: int, row: Row, message: str, *arguments: object) -> None:
    fields = {"saga": row.saga, "correlation_id": row.correlation_id, "event": row.name}
    log.log(level, f"%s %r %s {message}", row.saga, row.correlation_id, row.name, *arguments, extra=fields)
