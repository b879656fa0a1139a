"""Exit codes, and the report that each kind of error gets."""

import os
import traceback
from enum import IntEnum

from typer import TyperException

from sagaops.cli.output.streams import Stream
from sagaops_engine import operating
from sagaops_engine.errors import NotFoundError, ReadOnlyError, SagaopsError
from sagaops_engine.values import program

_OWN_MODULES = ("sagaops.cli", "sagaops_engine.", "importlib", "_frozen_importlib", "contextlib")


class Code(IntEnum):
    DONE = 0
    ERROR = 1
    USAGE = 2
    NOT_FOUND = 3
    REFUSED = 4
    PARTLY_DONE = 5
    PROBLEM_FOUND = 6
    INTERRUPTED = 130


class UsageError(SagaopsError):
    """The command line does not say what to do."""


class UserCodeError(SagaopsError):
    """The application's own code raised this error's cause, whose traceback is therefore shown."""


def report(error: Exception, stderr: Stream, *, reveal: bool = False) -> Code:
    from sagaops_engine.values.masking import SECRET_WORDS, Masker

    hide = Masker(() if reveal else SECRET_WORDS).free_text
    if os.environ.get("SAGAOPS_DEBUG"):
        stderr.text(hide("".join(traceback.format_exception(error))))
    elif isinstance(error, UserCodeError) and error.__cause__:
        stderr.text(hide(users_traceback(error.__cause__)))
    stderr.error(hide(_message(error)))
    return _code(error)


def users_traceback(error: BaseException) -> str:
    """Formats a traceback without the frames of sagaops and of imports that led to the user's code."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__", "").startswith(_OWN_MODULES):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames))


def _message(error: Exception) -> str:
    if isinstance(error, TyperException):
        context = getattr(error, "ctx", None)
        return f"{error.format_message()}\nSee: {context.command_path if context else program.name} --help"
    if isinstance(error, SagaopsError):
        return "\n".join([str(error), *getattr(error, "__notes__", ())])
    if isinstance(error, OSError):
        return f"{error.strerror or error}{f': {error.filename}' if error.filename else ''}."
    return f"sagaops has a bug ({type(error).__name__}: {error}).\nSet SAGAOPS_DEBUG=1 for a traceback to report."


def _code(error: Exception) -> Code:
    if isinstance(error, TyperException):
        return Code(error.exit_code)
    if isinstance(error, NotFoundError):
        return Code.NOT_FOUND
    if isinstance(error, UsageError) or isinstance(error, operating.FilterError):  # noqa: SIM101 (loads less)
        return Code.USAGE
    return Code.REFUSED if isinstance(error, ReadOnlyError) else Code.ERROR
