"""One entry of the audit trail, and what came of it."""

from rich.console import Group, RenderableType
from rich.text import Text

from sagaops.presenting.labels import shown_id
from sagaops.presenting.times import relative, stamp
from sagaops.tui.ink import MUTED, badge, dotted, link, one_line, prose, tally, words
from sagaops.tui.pages.layout import Facts, and_more, facts, grid
from sagaops.tui.places import exactly, instances_of, the_row
from sagaops.tui.widgets.detail import Description
from sagaops_engine.operating.audit import OperationRecord, Outcome
from sagaops_engine.operating.operator import Operator

_MOST_OUTCOMES = 100


def describe_operation(operator: Operator, operation: OperationRecord) -> Description:
    totals = {outcome: count for outcome, count in (operation.outcomes or {}).items() if count}
    known: Facts = {
        "Action": Text.assemble(words(operation.action.replace("_", " "), "bold"), " ", words(operation.target)),
        "Outcome": dotted(tally(count, outcome) for outcome, count in totals.items()),
        "Reason": prose(operation.reason),
        "Who": operation.actor,
        "When": dotted([words(relative(operation.at, operator.now())), stamp(operation.at)]),
    }
    sections: dict[str, RenderableType] = {"Operation": facts(known)}
    if outcomes := list(operator.outcomes(operation.id, limit=_MOST_OUTCOMES)):
        sagas = operator.sagas()
        lines = grid(_outcome(each, each.saga in sagas) for each in outcomes)
        rest = and_more(sum(totals.values()) - len(outcomes), f"in `sagaops audit {operation.id}`")
        sections["Outcomes"] = Group(lines, *rest)
    return Description(f"operation {operation.id}", sections)


def _outcome(outcome: Outcome, has_instance: bool) -> tuple[Text, ...]:
    if has_instance or not outcome.row_id:
        place = instances_of(outcome.saga, exactly(outcome.correlation_id))
        name = link(words(shown_id(outcome.correlation_id), "blue"), place)
    else:
        name = link(words(f"row {outcome.row_id}", "blue"), the_row(outcome.row_id))
    return name, badge(outcome.outcome), one_line(prose(outcome.detail, MUTED, 300))
