"""One failure group: its cause, a sample traceback and its members."""

from collections.abc import Collection
from datetime import datetime

from rich.console import Group, RenderableType
from rich.text import Text

from sagaops.presenting.outlook import status_of
from sagaops.presenting.times import relative
from sagaops.presenting.trends import trend_line
from sagaops.tui.acting.verbs import VERBS, verbs_for
from sagaops.tui.pages.layout import Facts, and_more, facts, grid, key_line, note_lines, spaced, together
from sagaops.tui.pages.tracebacks import error_line, highlighted
from sagaops.tui.places import Place, instances_of, rows_of
from sagaops.tui.styled_text import badge, dotted, instance_link, one_line, prose, row_link, tally, words
from sagaops.tui.widgets.detail import Description
from sagaops_engine.operating import FailureGroup, LedgerRow, Operator
from sagaops_engine.values.text import counted

_MOST_MEMBERS = 30
_STATUSES = ("in_doubt", "failed", "retrying", "unwound")
_ADVICE = {
    "resume": "Once the cause is fixed, resume the whole group.",
    "resolve": "Find out whether the command happened, and say so.",
    "ack": "They were unwound. Once the cause is fixed, acknowledge them.",
}


def worst_of(group: FailureGroup) -> str:
    return next((name for name in _STATUSES if getattr(group, name)), "cleared")


def members_of(group: FailureGroup, sagas: Collection[str]) -> Place:
    return (instances_of if group.saga in sagas else rows_of)(None, f"failure:{group.id}")._replace(saga=group.saga)


def describe_group(operator: Operator, group: FailureGroup) -> Description:
    now, has_instances = operator.now(), group.saga in operator.sagas()
    rows = operator.rows().having("failure", group.id).page(_MOST_MEMBERS).items
    sections: dict[str, RenderableType] = {
        "Cause": _cause(group, now, not operator.read_only),
        "Traceback": highlighted(group.traceback),
    }
    if rows:
        members = grid(_member(row, now, has_instances) for row in rows)
        sections["Members"] = Group(members, *and_more(group.count - len(rows), "Enter on the group lists them."))
    return Description(f"group {group.id}", sections)


def _cause(group: FailureGroup, now: datetime, can_act: bool) -> RenderableType:
    counts = [tally(count, name) for name in _STATUSES if (count := getattr(group, name))]
    known: Facts = {
        "Rows": dotted(counts) if group.count else Text("✓ None is failing in this way any more", "green"),
        "Fails in": dotted([words(group.title), group.saga]),
        "Raised at": group.frame,
        "Last hour": dotted([Text(trend_line(group.trend), "red"), counted(sum(group.trend), "failed attempt")]),
        "Seen": f"first {relative(group.first_seen, now)}, last {relative(group.last_seen, now)}",
        "Mute": prose(str(group.mute)) if group.mute else None,
    }
    advice = (key_line(VERBS[name].key, _ADVICE[name]) for name in verbs_for(group)[:1] if can_act)
    return spaced(error_line(group.error_type, group.message), note_lines(group.notes), together(advice), facts(known))


def _member(row: LedgerRow, now: datetime, has_instance: bool) -> tuple[Text, ...]:
    name = instance_link(row.saga, row.correlation_id) if has_instance else row_link(row.id)
    last = row.tries and f"last {relative(row.tries[-1].at, now)}"
    return name, badge(status_of(row)), one_line(dotted([counted(row.attempts, "attempt"), last or None]))
