"""What a worker makes of events whose publisher had no code to find their id."""

from collections.abc import Sequence

from sagaops_engine.decisions.deploys import is_heard_by_no_version, mark_passed_over
from sagaops_engine.decisions.environment import Environment
from sagaops_engine.decisions.routing import addressed_row
from sagaops_engine.decisions.rows import Discard, Row


def address(unaddressed: Sequence[tuple[Row, Row | None]], env: Environment) -> tuple[list[Row], list[Row]]:
    """Takes rows with their causes. Returns the rows that replace some, and those that are left to other code."""
    replacements, passed_over = [], []
    for row, cause in unaddressed:
        definition = env.catalog.definitions[row.saga]
        if row.name in definition.steps_for:
            replacements.append(addressed_row(env.routes, definition, row, cause))
        elif is_heard_by_no_version(row, env):
            row.reason = Discard.LATE
            replacements.append(row)
        else:
            mark_passed_over(row, f"the event {row.name}", env)
            passed_over.append(row)
    return replacements, passed_over
