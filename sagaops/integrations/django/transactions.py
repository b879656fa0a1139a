"""Questions about the transaction that a Django connection is in."""

from typing import Any
from weakref import WeakSet

from django.db import transaction

checkpoint_blocks: "WeakSet[Any]" = WeakSet()
"""The `atomic()` blocks that a harness has opened. They belong to the test, like that of `TestCase`."""


def is_in_transaction(connection: Any) -> bool:
    """In an `atomic()` block, or with autocommit turned off."""
    if connection.connection is None:
        return bool(connection.in_atomic_block or not connection.settings_dict["AUTOCOMMIT"])
    return not connection.autocommit


def is_in_application_block(connection: Any) -> bool:
    """In an `atomic()` block other than those that wrap a whole test."""
    if not connection.atomic_blocks or connection.atomic_blocks[-1] in checkpoint_blocks:
        return False
    try:  # A durable block may be opened inside TestCase's blocks only. Without a savepoint it sends nothing.
        with transaction.atomic(connection.alias, savepoint=False, durable=True):
            return False
    except RuntimeError:
        return True
