"""What a worker makes of events that came with no instance: their id takes its code to find, or is an alias."""

from collections.abc import Sequence

from sagaops_engine.decisions.aliases import STALLED_AFTER, address_to, awaited_alias
from sagaops_engine.decisions.deploys import is_heard_by_no_version, mark_passed_over
from sagaops_engine.decisions.environment import Environment
from sagaops_engine.decisions.routing import addressed_row
from sagaops_engine.decisions.rows import Discard, Row
from sagaops_engine.values.times import to_micros


def address(unaddressed: Sequence[tuple[Row, Row | None]], env: Environment) -> tuple[list[Row], list[Row]]:
    """Takes rows with their causes. Returns the rows that replace some, and those that go on waiting."""
    replacements, waiting = [], []
    for row, cause in unaddressed:
        definition = env.catalog.definitions[row.saga]
        if (alias := awaited_alias(row)) in env.alias_holders:
            replacements.append(address_to(row, env.alias_holders[alias]))
        elif alias:
            row.due_at, row.stalls_at = None, row.recorded_at + max(STALLED_AFTER, to_micros(env.settings.stall_after))
            waiting.append(row)
        elif row.name in definition.steps_for:
            replacements.append(addressed_row(env.routes, definition, row, cause))
        elif is_heard_by_no_version(row, env):
            row.reason = Discard.LATE
            replacements.append(row)
        else:
            mark_passed_over(row, f"the event {row.name}", env)
            waiting.append(row)
    return replacements, waiting
