"""The operator console. It stands on the operator API alone."""

import gc
import sys
from typing import Any

from sagaops.tui.app import ConsoleApp

__all__ = ["ConsoleApp", "run_tui"]


def run_tui(app: ConsoleApp) -> Any:
    """Returns None when the user quits, or what one of the app's `profiles` gave when they switch to it."""
    # A key would otherwise wait for a full collection of the libraries' objects, and 5 ms for each turn at the GIL.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(0.001)
    gc.freeze()
    try:
        return app.run()
    finally:
        gc.unfreeze()
        sys.setswitchinterval(interval)
