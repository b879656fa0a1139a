"""One entry of the audit trail, and what came of it."""

from rich.console import Group, RenderableType
from rich.text import Text

from sagaops.presenting.times import relative, stamp
from sagaops.tui.pages.layout import Facts, and_more, facts, grid
from sagaops.tui.places import Place
from sagaops.tui.styled_text import MUTED, badge, dotted, instance_link, link, one_line, prose, row_link, tally, words
from sagaops.tui.widgets.detail import Description
from sagaops_engine.operating import OperationRecord, Operator, Outcome

_MOST_OUTCOMES = 100


def operation_line(operation: OperationRecord) -> Text:
    what = Text.assemble(words(operation.action.replace("_", " "), "bold"), " ", words(operation.target, limit=60))
    return dotted([link(what, Place("audit", key=str(operation.id))), operation.actor, operation.reason])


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
        rest = and_more(sum(totals.values()) - len(outcomes))
        sections["Outcomes"] = Group(lines, *rest)
    return Description(f"operation {operation.id}", sections)


def _outcome(outcome: Outcome, has_instance: bool) -> tuple[Text, ...]:
    row_id = None if has_instance else outcome.row_id
    name = row_link(row_id) if row_id else instance_link(outcome.saga, outcome.correlation_id)
    return name, badge(outcome.outcome), one_line(prose(outcome.detail, MUTED, 300))
