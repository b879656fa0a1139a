"""The kinds of definition, and the states and keywords that all of them share."""

from enum import Enum, StrEnum
from typing import Final

COMPENSATING: Final = "compensating"
COMPENSATED: Final = "compensated"
CANCELLED: Final = "cancelled"
RESERVED_STATES: Final = (COMPENSATING, COMPENSATED, CANCELLED)


ENTRY: Final = "<entry>"
"""Stands for the event of an entry step, which has none."""
CHILDREN: Final = "<children>"
"""As `on` in `during`: all of the instance's children have finished. It also names the undoing of children."""


class Keyword(Enum):
    ANY = "ANY"
    FAIL = "FAIL"
    NOT_MINE = "NOT_MINE"
    APP_DEFAULT = "APP_DEFAULT"

    def __repr__(self) -> str:
        return self.value


ANY: Final = Keyword.ANY
"""In `during`: every state that waits."""
FAIL: Final = Keyword.FAIL
"""As `on_timeout`, or as `then` in a retry policy: roll back."""
NOT_MINE: Final = Keyword.NOT_MINE
"""From a `correlate_by` function: the event is for no instance of this saga."""


class DefinitionKind(StrEnum):
    SAGA = "saga"
    PROCESS_MANAGER = "process_manager"
    POLICY = "policy"
    """Each reaction is an instance with one row."""
    COMMAND = "command"
    """Each `dispatch` of the command is an instance with one row."""


WORKFLOW_KINDS: Final = (DefinitionKind.SAGA, DefinitionKind.PROCESS_MANAGER)
"""The kinds whose instances have states, and which operators list."""
