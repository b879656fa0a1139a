"""Command lines in the console: which ledger they reach, and which of them a key stands for."""

from collections.abc import Callable
from typing import TypeAlias

from sagaops.tui.acting.verbs import VERBS
from sagaops_engine.operating import CommandLine, NextStep, SagaInstance

SpellCommand: TypeAlias = Callable[[CommandLine], str]
"""Spells a command line with the options, such as --profile, that lead to the ledger on the screen."""


def key_for(step: NextStep, instance: SagaInstance) -> str | None:
    """A key is aimed at the instance, so it stands for a step on one row only if the engine would choose that row."""
    if step.draft:
        return VERBS["publish"].key
    if step.action is None or step.action.options.keys() & {"payload", "payload_of"}:
        return None
    row_id = step.target and step.target.row_id
    if row_id and instance.act(step.action, dry_run=True).row_id != row_id:
        return None
    return VERBS[step.action.name].key
