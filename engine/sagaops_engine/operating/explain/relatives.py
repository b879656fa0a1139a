"""Sentences that lead from a parent to its children, and back."""

from sagaops_engine.decisions.erasure import ERASED
from sagaops_engine.decisions.rows import Row
from sagaops_engine.operating.explain.advice import NextStep
from sagaops_engine.operating.explain.draft import Draft
from sagaops_engine.operating.explain.families import ChildCounts, parent_of
from sagaops_engine.operating.shared.command_lines import about, command_line, option
from sagaops_engine.operating.shared.row_text import counted_children, notice_text
from sagaops_engine.store.operating.children import sagas_of_parents_called


def tell_of_children(draft: Draft, children: ChildCounts) -> None:
    instance = draft.instance
    if not children.counts:
        return
    draft.say(f"It has {counted_children(instance.progress.children)}: {children}.")
    steps = []
    if child := children.holding_up:
        condition = (children.holding_up_condition or "").replace("_", " ")
        draft.say(f"The child to look at first is {child}, which is {condition}.")
        if child.saga in draft.snapshot.pauses:
            draft.say(f"{child.saga} is paused, so that child cannot move.")
        steps.append(NextStep("Look at that child.", about("why", child.saga, [child.correlation_id])))
    is_shared = len(sagas_of_parents_called(draft.snapshot, instance.correlation_id)) > 1
    which = option("--where", f"parent_saga:{instance.saga}") if is_shared else []
    listing = command_line("list", *option("--parent", instance.correlation_id), *which)
    draft.steps += [*steps, NextStep("List its children.", listing)]


def tell_of_taken_id(draft: Draft, row: Row) -> None:
    assert row.detail.child
    saga, correlation_id = row.detail.child
    draft.say(f"It is suspended {draft.where}: {notice_text(row)}, so that child was never started.")
    draft.steps.append(NextStep("Look at the instance that has the id.", about("why", saga, [correlation_id])))
    draft.offer("To go on without that child, set this aside.", "skip", row)


def tell_of_parent(draft: Draft) -> None:
    instance, place = draft.instance, draft.instance.progress.parent
    if (parent := parent_of(instance)) is None:
        return
    draft.say(f"It is a child of {parent}.")
    if instance.progress.undo_requested and instance.finished_at is None:
        draft.say("Its parent is rolling back, and waits until this child is undone.")
    elif place and instance.finished_at is None:
        fate = "so does its parent, unless that has finished" if place.required else "its parent goes on"
        draft.say(f"If it rolls back, {fate}.")
    if parent.correlation_id != ERASED:
        draft.steps.append(NextStep("Look at its parent.", about("why", parent.saga, [parent.correlation_id])))
