"""Describes an error from user code."""

import sysconfig
import traceback
from types import TracebackType

from sagaops_engine.decisions.outcomes import Raised
from sagaops_engine.definitions.retry import Retries
from sagaops_engine.errors import PayloadError, TransitionError, UnstagedPublishError, UnstorableError

_HOPELESS = (PayloadError, TransitionError, UnstagedPublishError, UnstorableError)
_LIBRARIES = (*{sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")}, "<")


def raised(error: BaseException, retries: Retries, *, even_if_hopeless: bool = False) -> Raised:
    frames = error.__traceback__
    while frames and _module(frames).startswith("sagaops_engine."):
        frames = frames.tb_next
    text = "".join(traceback.format_exception(type(error), error, frames, limit=-40))
    if isinstance(error, _HOPELESS) and not even_if_hopeless:
        retries = ()
    return Raised(error, retries, text, _innermost_application_frame(frames))


def _module(frames: TracebackType) -> str:
    return str(frames.tb_frame.f_globals.get("__name__", ""))


def _innermost_application_frame(frames: TracebackType | None) -> str:
    """Without a line number, so that a group of failures survives an unrelated edit."""
    found, package = "", _module(frames).partition(".")[0] if frames else ""
    while frames:
        module, code = _module(frames), frames.tb_frame.f_code
        is_library = code.co_filename.startswith(_LIBRARIES) or module.startswith("sagaops_engine.")
        if not is_library or module.partition(".")[0] == package:
            found = f"{module}.{code.co_qualname}"
        frames = frames.tb_next
    return found
