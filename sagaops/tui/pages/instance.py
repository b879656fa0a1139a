"""One instance: why it is where it is, its rollback, its error, its timeline and its data."""

from collections.abc import Sequence
from datetime import datetime
from itertools import groupby

from rich.console import Group, RenderableType
from rich.text import Text

from sagaops.presenting.labels import shown_id
from sagaops.presenting.timelines import folded
from sagaops.presenting.times import age
from sagaops.tui.acting.commands import SpellCommand
from sagaops.tui.pages.layout import VIEW_ALL, and_more, grid, hanging, spaced
from sagaops.tui.pages.tracebacks import traceback_of
from sagaops.tui.pages.trees import document_tree
from sagaops.tui.pages.why import why_section
from sagaops.tui.styled_text import MUTED, badge, dotted, one_line, prose, sign, words
from sagaops.tui.widgets.detail import Description
from sagaops_engine.operating import LedgerRow, Moment, Operator, Rollback, SagaInstance

_MOST_MOMENTS, _MOST_PAYLOADS = 100, 12


def describe_instance(operator: Operator, instance: SagaInstance, spell_command: SpellCommand) -> Description:
    history, rollback = instance.history(_MOST_MOMENTS), instance.rollback()
    failing = next((row for row in reversed(history) if row.error and row.failure), None)
    sections = {
        "Why": spaced(*why_section(instance, spell_command, not operator.read_only)),
        "Rollback": _rollback(rollback) if rollback.begun else None,
        "Error": traceback_of(failing) if failing else None,
        "Timeline": _timeline(instance.timeline(_MOST_MOMENTS), instance.count_rows() > len(history), operator.now()),
        "Context": document_tree(instance.json_context),
        "Payloads": _payloads([row for row in history if row.payload]),
    }
    shown = {title: body for title, body in sections.items() if body is not None}
    return Description(f"{instance.saga} {shown_id(instance.correlation_id)}", shown)


def _rollback(rollback: Rollback) -> RenderableType:
    done = sum(step.status in ("done", "skipped") for step in rollback.steps)
    progress = f"{done} of {len(rollback.steps)} undone" if rollback.steps else "Nothing was owed"
    steps = [
        (Text(f"{number}.", MUTED), words(step.name), badge(step.status), one_line(prose(step.error, MUTED, 200)))
        for number, step in enumerate(rollback.steps, 1)
    ]
    heading = dotted([Text(progress, "bold"), rollback.reason and prose(f"because: {rollback.reason}", MUTED, 300)])
    return Group(heading, grid(steps), *(hanging(sign("warning"), prose(each, "yellow")) for each in rollback.warnings))


def _timeline(moments: Sequence[Moment], is_shortened: bool, now: datetime) -> RenderableType:
    moments = list(folded(moments))
    shown = moments[-_MOST_MOMENTS:]
    lines = []
    for day, of_day in groupby(shown, lambda each: each.at.date()):
        lines.append((Text(), Text(), Text(), Text(f"{day} UTC", MUTED)))
        for each in of_day:
            times = Text(f"{each.at:%H:%M:%S}", MUTED), Text(age(each.at, now), MUTED)
            lines.append((*times, _mark(each), _moment(each)))
    more = [Text(f"… and more. {VIEW_ALL}", MUTED)] if is_shortened else and_more(len(moments) - len(shown))
    return Group(*more, grid(lines, gap=1, right=[1]))


def _mark(moment: Moment) -> Text:
    own = {"transition": Text("◆", "blue"), "operator": Text("@", "magenta"), "attempt": Text("✗", "red")}
    own["run"] = Text("━", "bold")
    return own.get(moment.kind) or sign(moment.status or "")


def _moment(moment: Moment) -> Text:
    styles = {"transition": "blue", "operator": "magenta", "attempt": MUTED, "run": "bold reverse"}
    return prose(moment.text, styles.get(moment.kind, ""), 300)


def _payloads(rows: Sequence[LedgerRow]) -> RenderableType | None:
    shown = rows[: -_MOST_PAYLOADS - 1 : -1]
    trees = [Group(words(row.name, "bold"), document_tree(row.payload)) for row in shown]
    return spaced(*trees, *and_more(len(rows) - len(shown))) if rows else None
