"""The kinds of definition, and the states that every one of them has."""

from enum import StrEnum
from typing import Final

COMPENSATING: Final = "compensating"
COMPENSATED: Final = "compensated"
CANCELLED: Final = "cancelled"
RESERVED_STATES: Final = (COMPENSATING, COMPENSATED, CANCELLED)


class DefinitionKind(StrEnum):
    SAGA = "saga"
    PROCESS_MANAGER = "process_manager"
    POLICY = "policy"
    """Each reaction is an instance with one row."""
    COMMAND = "command"
    """Each `dispatch` of the command is an instance with one row."""


WORKFLOW_KINDS: Final = (DefinitionKind.SAGA, DefinitionKind.PROCESS_MANAGER)
"""The kinds whose instances have states, and which operators list."""
