"""A saga engine on SQLite or PostgreSQL. Each name is imported at its first use, so the command line starts quickly."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sagaops.public import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        if name == "__all__":
            return __dir__()
        if name.startswith("_"):
            raise AttributeError(name)
        try:
            return getattr(import_module("sagaops.public"), name)
        except AttributeError:
            raise AttributeError(f"module 'sagaops' has no attribute {name!r}") from None

    def __dir__() -> list[str]:
        return [name for name in vars(import_module("sagaops.public")) if not name.startswith("_")]
