"""Writes beside a workflow's steps and commands how long they take."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from sagaops.diagrams.model import Diagram, EdgeKind
from sagaops.presenting.times import step_time

if TYPE_CHECKING:
    from sagaops_engine.operating import StepTime

_RUN_A_STEP = (EdgeKind.NEXT, EdgeKind.JUMP, EdgeKind.COMPUTED, EdgeKind.STAY, EdgeKind.FAIL)


def add_step_times(diagram: Diagram, times: "Iterable[StepTime]") -> None:
    timings = {each.step: f"p50 {step_time(each.p50)} p95 {step_time(each.p95)}" for each in times}
    # A leg leaves out the domain of a command in its own.
    commands = {name: timing for step, timing in timings.items() for name in (step, step.rpartition("::")[2])}
    of_commands = {f"runs {name}": timing for name, timing in commands.items()}
    for edge in diagram.edges:
        if edge.kind in _RUN_A_STEP:
            edge.timing = timings.pop(edge.step or edge.event or "", "")  # Once, though a step may have many edges.
        edge.actions = tuple(
            replace(each, text=f"{each.text}  {of_commands[each.text]}") if each.text in of_commands else each
            for each in edge.actions
        )
