"""What stored work needs and a version of the code lacks. Workers, operators and `check` all ask here.

`commands` are those that the application has, where `outline.commands` are those that the definition asks for.
"""

from collections.abc import Container
from enum import Enum
from typing import NamedTuple

from sagaops_engine.decisions.rows import REFUSED_LEG, Kind, Row, is_command_name
from sagaops_engine.definitions.model import CHILDREN, DefinitionKind
from sagaops_engine.definitions.outline import Outline


class Part(Enum):
    STATE = "the state {}"
    WAY_OUT = "a way out of {}, which is now an end state"
    COMPENSATION = "the compensation {}"
    COMMAND = "the command {}"
    EVENT = "the event {}"
    STEP = "a step for {}"


class Missing(NamedTuple):
    part: Part
    name: str
    """As it is stored, before any renaming."""

    def __str__(self) -> str:
        return self.part.value.format(self.name)


def missing_state(outline: Outline, state: str | None) -> Missing | None:
    """For a state that something refers to, such as a timer's target."""
    if state is None or outline.renamed.get(state, state) in outline.known_states:
        return None
    return Missing(Part.STATE, state)


def missing_way_on(outline: Outline, state: str | None) -> Missing | None:
    """For an unfinished instance's state. Only entering an end state finishes it, so it cannot go on from one."""
    if state is None or outline.renamed.get(state, state) in outline.open_states:
        return None
    return missing_state(outline, state) or Missing(Part.WAY_OUT, state)


def missing_command(outline: Outline, commands: Container[str], name: str) -> Missing | None:
    """One that the definition names and the application lacks is a mistake in this very code, so its row fails."""
    return None if name in commands or name in outline.commands else Missing(Part.COMMAND, name)


def missing_undo(outline: Outline, commands: Container[str], name: str) -> Missing | None:
    """For a saga's compensation or a command's undo. Either must run in the end, so it waits for code that has it."""
    if is_command_name(name):
        return None if name in commands else Missing(Part.COMMAND, name)
    if name in (REFUSED_LEG, CHILDREN) or outline.renamed.get(name, name) in outline.compensations:
        return None
    return Missing(Part.COMPENSATION, name)


def missing_event(outline: Outline, event: str) -> Missing | None:
    return None if event in outline.steps_for else Missing(Part.EVENT, event)


def missing_for_row(outline: Outline, commands: Container[str], row: Row, state: str | None) -> Missing | None:
    if row.kind == Kind.COMMAND:
        return missing_command(outline, commands, row.name)
    if row.kind == Kind.COMPENSATION:
        return missing_undo(outline, commands, row.name)
    if row.kind == Kind.TIMER:
        return missing_state(outline, row.detail.target)
    if row.kind in (Kind.NOTICE, Kind.CATCH_UP):
        return None
    if row.detail.late:
        return None if row.name in outline.late_steps else Missing(Part.STEP, f"a late {row.name}")
    # These cannot wait for another state: a row that was tried keeps its turn, and the others belong to this one.
    was_tried = row.keeps_turn and outline.kind is DefinitionKind.SAGA and not row.detail.unroutable
    belongs_here = row.kind in (Kind.ENTRY, Kind.CHILDREN) or (was_tried and row.name in outline.steps_for)
    opens_new_run = outline.again and row.name == outline.start_event
    if belongs_here and (state, row.trigger) not in outline.step_at and not opens_new_run:
        return Missing(Part.STEP, f"{row.name} in the state {state}")
    return None if belongs_here else missing_event(outline, row.name)
