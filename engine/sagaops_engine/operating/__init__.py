"""The operator API: looking at a ledger and acting on it, with no application code. Start at `operator.Operator`.

The names in `surface` are imported at the first use of one, so that `sagaops --help` need not load SQLAlchemy.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sagaops_engine.operating.surface import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(import_module("sagaops_engine.operating.surface"), name)
