"""The operator console. It stands on the operator API alone."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sagaops.tui.acting.commands import SpellCommand
from sagaops.tui.app import ConsoleApp, Profiles
from sagaops_engine.operating import Operator

__all__ = ["ConsoleApp", "run_tui"]


def run_tui(
    operator: Operator,
    *,
    spell_command: SpellCommand = str,
    profile: str | None = None,
    profiles: Profiles | None = None,
) -> Any:
    """Returns None when the user quits, or what one of `profiles` gave when they switch to it."""
    with _tuned_for_keys():
        return ConsoleApp(operator, spell_command=spell_command, profile=profile, profiles=profiles).run()


@contextmanager
def _tuned_for_keys() -> Iterator[None]:
    """A key would otherwise wait for a full collection of the libraries' objects, and 5 ms for each turn at the GIL."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(0.001)
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
        sys.setswitchinterval(interval)
