"""One instance: why it is where it is, its rollback, its error, its timeline and its data."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import groupby

from rich.console import Group, RenderableType
from rich.text import Text

from sagaops.presenting.labels import label, shown_id
from sagaops.presenting.outlook import condition_for_people, listed_aliases
from sagaops.presenting.timelines import folded
from sagaops.presenting.times import age
from sagaops.tui.acting.commands import SpellCommand, key_for
from sagaops.tui.pages.layout import (
    VIEW_ALL,
    and_more,
    command_line,
    facts,
    grid,
    hanging,
    key_line,
    note_lines,
    spaced,
    together,
)
from sagaops.tui.pages.tracebacks import error_line, highlighted
from sagaops.tui.pages.trees import document_tree
from sagaops.tui.places import instances_of
from sagaops.tui.styled_text import (
    MUTED,
    TONES,
    badge,
    dotted,
    instance_link,
    link,
    one_line,
    prose,
    row_link,
    sign,
    words,
)
from sagaops.tui.widgets.detail import Description
from sagaops_engine.operating import (
    ChildCounts,
    LedgerRow,
    Moment,
    NextStep,
    Operator,
    Relative,
    Rollback,
    SagaInstance,
    quote,
)

_MOST_MOMENTS, _MOST_PAYLOADS = 100, 12


def describe_instance(operator: Operator, instance: SagaInstance, spell_command: SpellCommand) -> Description:
    history, rollback = instance.history(_MOST_MOMENTS), instance.rollback()
    failing = next((row for row in reversed(history) if row.error and row.failure), None)
    sections = {
        "Why": spaced(*_why(instance, spell_command, not operator.read_only)),
        "Rollback": _rollback(rollback) if rollback.begun else None,
        "Error": traceback_of(failing) if failing else None,
        "Timeline": _timeline(instance.timeline(_MOST_MOMENTS), instance.count_rows() > len(history), operator.now()),
        "Context": document_tree(instance.json_context),
        "Payloads": _payloads([row for row in history if row.payload]),
    }
    shown = {title: body for title, body in sections.items() if body is not None}
    return Description(f"{instance.saga} {shown_id(instance.correlation_id)}", shown)


def traceback_of(row: LedgerRow) -> RenderableType:
    last = (error_line(each.error_type, each.message) for each in row.tries[-1:])
    return spaced(*last, highlighted(row.error) if row.error else None)


def _why(instance: SagaInstance, spell_command: SpellCommand, can_act: bool) -> Iterator[RenderableType | None]:
    """The keys come straight after the headline, unless the likeliest step is one that has no key."""
    why = instance.why()
    condition = condition_for_people(instance)
    tone = label(condition).tone
    headline = prose(why.headline, "bold" if tone == "quiet" else f"bold {TONES[tone]}")
    steps = [(step, key_for(step, instance) if can_act else None) for step in why.steps]
    first = [(step, key) for step, key in steps if key and steps[0][1]]
    yield hanging(sign(condition), headline)
    yield note_lines(instance.notes())
    yield together(_step(*each, spell_command) for each in first)
    yield _identity_and_family(instance, why.children)
    yield together(hanging(Text("·", MUTED), prose(each, limit=600)) for each in why.sentences[1:])
    yield together(
        one_line(words("→ ", MUTED) + instance_link(each.saga, each.correlation_id, with_saga=True))
        for each in why.near_misses
    )
    yield together(_step(*each, spell_command) for each in steps if each not in first)


def _identity_and_family(instance: SagaInstance, children: ChildCounts) -> RenderableType | None:
    """The links lead from a parent to its children, and back."""
    parent, child = instance.parent, children.holding_up
    own = f"parent:={quote(instance.correlation_id)} parent_saga:{quote(instance.saga)}"
    known = {
        "Waits for": dotted([_link_to(child), badge(children.holding_up_condition or "")]) if child else None,
        "Children": link(words(str(children), "blue"), instances_of(None, own)) if children.counts else None,
        "Parent": _link_to(parent) if parent else None,
        "Aliases": listed_aliases(instance),
        "Run": f"{instance.run:,}" if instance.run > 1 else None,
    }
    return facts(known) if any(known.values()) else None


def _link_to(other: Relative) -> Text:
    return instance_link(other.saga, other.correlation_id, with_saga=True)


def _step(step: NextStep, key: str | None, spell_command: SpellCommand) -> RenderableType:
    if key:
        return key_line(key, step.text)
    row = [row_link(step.target.row_id)] if step.target and step.target.row_id else []
    return hanging(
        Text(" › ", MUTED), Group(dotted([prose(step.text), *row]), command_line(spell_command(step.command_line)))
    )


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
