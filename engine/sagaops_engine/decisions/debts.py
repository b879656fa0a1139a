"""Keeps a process manager's record small, however many undos it owes.

Each debt is also on the row of the command that ran it up. So a long list is cut down to the newest debt for each undo
command, which is all that `check` and the filters ask about, and a rollback reads the whole of it from those rows.
"""

from collections.abc import Sequence

from sagaops_engine.decisions.instances import Debt, Instance, InstanceProgress
from sagaops_engine.definitions.model import DefinitionKind

_LONG_LIST = 32


def abridge(instance: Instance) -> None:
    progress = instance.progress
    if len(progress.owed) > _LONG_LIST and instance.kind == DefinitionKind.PROCESS_MANAGER:
        debts = [debt for debt in progress.owed if debt.undo]
        progress.owed = list({debt.undo.name: debt for debt in debts if debt.undo}.values())
        progress.omitted_debts += len(debts) - len(progress.owed)


def restore(progress: InstanceProgress, committed: Sequence[Debt]) -> None:
    """`committed` has the debts of all its stored commands in commit order, also those that it has undone since."""
    listed = [debt for debt in progress.owed if debt.undo]
    stored_keys = {debt.key for debt in committed}
    unsaved = [debt for debt in listed if debt.key not in stored_keys]
    progress.owed = [*committed, *unsaved][-(len(listed) + progress.omitted_debts) :]
    progress.omitted_debts = 0
