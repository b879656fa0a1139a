"""Keeps secrets out of the log, whichever handlers the application has set up."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from sagaops_engine.values.masking import SECRET_WORDS, Masker

KNOWN_VALUES = "sagaops_known_values"
"""A key of `extra` for the secrets that a record may quote. No handler sees it."""


class LogMasking(logging.Filter):
    """Masks a record's message and traceback. A record with no secret stays as it is, arguments and all."""

    def __init__(self) -> None:
        super().__init__()
        self.masker = Masker(SECRET_WORDS)

    def add_words(self, words: Iterable[str]) -> None:
        """The apps of a process share one logger, so it masks the words of them all."""
        if added := [word for word in words if word not in self.masker.keys.words]:
            self.masker = Masker((*self.masker.keys.words, *added))

    @contextmanager
    def using(self, masker: Masker) -> Iterator[None]:
        before, self.masker = self.masker, masker
        try:
            yield
        finally:
            self.masker = before

    def filter(self, record: logging.LogRecord) -> bool:
        known = vars(record).pop(KNOWN_VALUES, None)
        try:
            message = record.getMessage()
        except Exception:  # A handler reports a broken record. From here the error would reach whoever logged it.
            return True
        if (shown := self.masker.free_text(message, known)) != message:
            record.msg, record.args = shown, ()
        if record.exc_info:
            traceback = logging.Formatter().formatException(record.exc_info)
            if (shown := self.masker.free_text(traceback, known)) != traceback:
                record.exc_info, record.exc_text = None, shown
        return True


log_masking = LogMasking()
