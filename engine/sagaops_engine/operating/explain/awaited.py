"""Sentences on what an idle instance waits for: events, a join, its children or its schedule."""

from sagaops_engine.decisions.aliases import is_for_earlier_run
from sagaops_engine.decisions.awaiting import fitting_events
from sagaops_engine.decisions.deploys import as_renamed
from sagaops_engine.decisions.kinds.base import Direction
from sagaops_engine.decisions.lag import is_put_off
from sagaops_engine.decisions.restarts import holds_its_name
from sagaops_engine.decisions.rows import Discard, Kind, Row
from sagaops_engine.operating.explain.advice import publish_step
from sagaops_engine.operating.explain.draft import MOST_ROWS, Draft
from sagaops_engine.operating.shared.blockers import awaited_by
from sagaops_engine.operating.shared.row_text import counted_children
from sagaops_engine.operating.shared.wording import listed
from sagaops_engine.store.operating import aliases
from sagaops_engine.values.text import MASK

BEHIND = "That time has come, but its children have work from before it, and may yet finish in time."

_MOST_ALIASES = 100


def tell_of_missing_start(draft: Draft) -> None:
    start = draft.outline.start_event or "its start event"
    if any(row.name == start and row.reason == Discard.SKIPPED for row in draft.rows if not row.detail.superseded_by):
        draft.say(f"It never started: {start} was skipped, and would now count as a duplicate.")
    else:
        draft.say(f"It has not started: {start} has not come for this id.")
        _offer_publishing(draft, start)


def tell_what_it_awaits(draft: Draft) -> None:
    of_this_run = (
        row for row in draft.rows if not (row.detail.superseded_by or is_for_earlier_run(draft.instance, row))
    )
    used = {row.name: row for row in of_this_run if holds_its_name(row)}
    accepted = fitting_events(as_renamed(draft.instance, draft.outline), draft.outline)
    if draft.refused_leg:  # An end event would fit, but it tells of a success that did not happen.
        accepted = {event: way for event, way in accepted.items() if way is not Direction.ENDS_IN_PLACE}
    since = draft.at(draft.instance.entered_at)
    join, scheduled = draft.outline.joins.get(draft.state, []), [row.name for row in _scheduled_rows(draft)]
    missing = [event for event in join if event not in draft.instance.progress.stayed]
    events = [event for event in accepted if event not in (*used, *join, *scheduled)]
    in_particular = _in_particular(draft, [event for event in scheduled if event in accepted])
    if awaited := listed(missing) if missing else in_particular:
        draft.say(f"It has been waiting in {draft.state} for {awaited} since {since}.")
        if missing:
            had = listed(event for event in join if event not in missing)
            draft.say(f"It moves on once it has had all of {listed(join)}. So far it has had {had}.")
        if events:
            draft.say(f"Meanwhile it also takes {listed(events, 'or')}.")
        for event in [event for event in missing if event not in (*used, *scheduled)][:MOST_ROWS]:
            _offer_publishing(draft, event)
        # With a deadline, what is scheduled is only a reminder, and the event that leads onwards is still missing.
        is_reminder = draft.instance.timer and not (missing or draft.awaits_children)
        if is_reminder and events and accepted[events[0]] is Direction.FORWARD:
            _offer_publishing(draft, events[0])
    elif events:
        draft.say(f"It has been waiting in {draft.state} for {listed(events, 'or')} since {since}.")
        if accepted[events[0]] is not Direction.BACK:
            _offer_publishing(draft, events[0])
    elif draft.refused_leg:
        draft.say(f"It was unwound after a refusal, and has rested in {draft.state} since {since}.")
    else:
        draft.say(f"It has been in {draft.state} since {since}, and no event can move it on from there.")
    for event in accepted:
        if event in used and used[event].reason == Discard.SKIPPED:
            draft.say(f"{event} was skipped, and would now count as a duplicate.")


def _in_particular(draft: Draft, scheduled: list[str]) -> str | None:
    """Its children, or else its schedule. Either says more than a list of all that the state takes."""
    if draft.awaits_children:
        progress = draft.instance.progress
        return f"{progress.open_children:,} of its {counted_children(progress.children)}"
    return f"the scheduled {listed(scheduled, 'or')}" if scheduled else None


def _offer_publishing(draft: Draft, event: str) -> None:
    instance, rule = draft.instance, draft.outline.correlations.get(event)
    address: str | None = instance.correlation_id
    if rule and rule.alias:
        bound = aliases.aliases_of(
            draft.snapshot, instance.saga, instance.correlation_id, _MOST_ALIASES, instance.progress.run
        )
        values = [value for name, value in bound if name == rule.alias]
        address = next((value for value in values if value != MASK), None)
        if values:
            draft.say(f"{event} finds it by its {rule.alias}: {listed(map(repr, values[:MOST_ROWS]), 'or')}.")
        else:
            draft.say(f"{event} finds an instance by its {rule.alias}, and no step has given this one any.")
    if address is not None:
        newest = max((row.id or 0 for row in draft.rows), default=0)
        # With no event_id, it could be taken for a redelivery to the earlier run.
        came_before = any(row.name == event and row.detail.superseded_by for row in draft.rows)
        draft.steps.append(publish_step(draft.outline, event, address, newest, needs_id=came_before))


def _scheduled_rows(draft: Draft) -> list[Row]:
    """The soonest first."""
    rows = (row for row in draft.instance.scheduled if row.kind == Kind.SCHEDULED)
    return sorted(rows, key=lambda row: row.detail.deadline or 0)


def tell_of_schedule(draft: Draft) -> None:
    for row in _scheduled_rows(draft):
        if awaited := awaited_by(draft.snapshot, row, draft.state):
            draft.say(f"{row.name} was scheduled for {draft.at(row.detail.deadline)}, and waits for {awaited}.")
        else:
            held = " It is held meanwhile." if draft.head or draft.instance.saga in draft.snapshot.pauses else ""
            held = held or (f" {BEHIND}" if is_put_off(row) else "")
            draft.say(f"{row.name} is scheduled for {draft.at(row.detail.deadline)}.{held}")
