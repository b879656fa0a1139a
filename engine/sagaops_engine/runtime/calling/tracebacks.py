"""Describes an error from user code."""

import sysconfig
import traceback
from collections.abc import Iterator
from types import TracebackType

from sagaops_engine.decisions.error_groups import errors_inside, main_error
from sagaops_engine.decisions.outcomes import Raised
from sagaops_engine.definitions.retry import Retries
from sagaops_engine.errors import DefinitionError, PayloadError, TransitionError, UnstagedPublishError, UnstorableError

_HOPELESS = (DefinitionError, PayloadError, TransitionError, UnstagedPublishError, UnstorableError)
_MOST_FRAMES = 40
_quoted: dict[object, str] = {}
_LIBRARIES = (*{sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")}, "<")


def raised(error: BaseException, retries: Retries, *, even_if_hopeless: bool = False) -> Raised:
    """The outcome of a try that raised. One that would fail every time is not retried, unless `even_if_hopeless`."""
    if not even_if_hopeless and any(isinstance(each, _HOPELESS) for each in errors_inside(error)):
        retries = ()
    frames, main = _users_frames(error), main_error(error, retries)
    place = _innermost_application_frame(frames, frames)
    if main is not error:
        place = _innermost_application_frame(_users_frames(main), frames) or place
    return Raised(error, retries, _formatted(error, frames), place)


def _users_frames(error: BaseException) -> TracebackType | None:
    """Its traceback, without the engine's frames that lead to the user's function."""
    frames = error.__traceback__
    while frames and _module(frames).startswith("sagaops_engine."):
        frames = frames.tb_next
    return frames


def _formatted(error: BaseException, frames: TracebackType | None) -> str:
    is_chained = error.__cause__ is not None or error.__context__ is not None
    if is_chained or isinstance(error, BaseExceptionGroup) or frames is None:
        return "".join(traceback.format_exception(type(error), error, frames, limit=-_MOST_FRAMES))
    # In an outage thousands of tries fail on the same lines, and quoting those is most of what a failure costs.
    places = tuple((each.tb_frame.f_code, each.tb_frame.f_code.co_filename, each.tb_lasti) for each in _walk(frames))
    if (quoted := _quoted.get(places)) is None:
        if len(_quoted) > 256:
            _quoted.clear()
        quoted = _quoted[places] = "".join(traceback.format_tb(frames, limit=-_MOST_FRAMES))
    return f"Traceback (most recent call last):\n{quoted}{''.join(traceback.format_exception_only(error))}"


def _walk(frames: TracebackType | None) -> Iterator[TracebackType]:
    while frames:
        yield frames
        frames = frames.tb_next


def _module(frames: TracebackType) -> str:
    return str(frames.tb_frame.f_globals.get("__name__", ""))


def _innermost_application_frame(frames: TracebackType | None, step: TracebackType | None) -> str:
    """Without a line number, so that a group of failures survives an unrelated edit.

    The package in which the `step` begins counts as the application's, even if it is installed like a library.
    """
    found, package = "", _module(step).partition(".")[0] if step else ""
    for each in _walk(frames):
        module, code = _module(each), each.tb_frame.f_code
        is_library = code.co_filename.startswith(_LIBRARIES) or module.startswith("sagaops_engine.")
        if not is_library or module.partition(".")[0] == package:
            found = f"{module}.{code.co_qualname}"
    return found
