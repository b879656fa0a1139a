"""Why an instance is where it is, who its relatives are, and what would move it on."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.text import Text

from sagaops.presenting.labels import label
from sagaops.presenting.outlook import condition_for_people, listed_aliases
from sagaops.tui.acting.commands import SpellCommand, key_for
from sagaops.tui.pages.layout import command_line, facts, hanging, key_line, note_lines, together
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
from sagaops_engine.operating import ChildCounts, NearMiss, NextStep, Relative, SagaInstance, quote


def why_section(instance: SagaInstance, spell_command: SpellCommand, can_act: bool) -> Iterator[RenderableType | None]:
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
    yield together(one_line(words("→ ", MUTED) + _link_to(each)) for each in why.near_misses)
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


def _link_to(other: Relative | NearMiss) -> Text:
    return instance_link(other.saga, other.correlation_id, with_saga=True)


def _step(step: NextStep, key: str | None, spell_command: SpellCommand) -> RenderableType:
    if key:
        return key_line(key, step.text)
    row = [row_link(step.target.row_id)] if step.target and step.target.row_id else []
    return hanging(
        Text(" › ", MUTED), Group(dotted([prose(step.text), *row]), command_line(spell_command(step.command_line)))
    )
