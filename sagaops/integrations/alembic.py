"""Keeps an application's own Alembic from proposing to drop the ledger's tables."""

from collections.abc import Mapping
from typing import Any

from sagaops_engine.store.schema import PREFIX


def include_name(name: str | None, type_: str, parent_names: Mapping[Any, str | None]) -> bool:
    """For `context.configure(include_name=include_name)` in env.py."""
    return not (type_ == "table" and name is not None and name.startswith(PREFIX))
