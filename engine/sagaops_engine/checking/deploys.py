"""What new code would strand among the instances that a ledger holds."""

from collections import Counter
from collections.abc import Iterator

from sagaops_engine.checking.findings import Finding, FindingKind, Severity, error, warning
from sagaops_engine.decisions.catching_up import catch_ups
from sagaops_engine.decisions.missing import (
    Missing,
    Part,
    missing_command,
    missing_event,
    missing_state,
    missing_undo,
    missing_way_on,
)
from sagaops_engine.definitions.catalog import Catalog
from sagaops_engine.definitions.definition import Definition
from sagaops_engine.definitions.model import CHILDREN, COMPENSATING, ENTRY, DefinitionKind
from sagaops_engine.definitions.outline import Outline
from sagaops_engine.store.deploys import Cohort, LiveWork
from sagaops_engine.values.text import counted

_RENAME = 'Keep it until they have finished, or carry it over with renamed = {{"{name}": "its_new_name"}}.'
_KEEP = "Keep it until that work is done."
_KEEP_STEPS = "Keep its steps until they have moved on, or cancel them."
_MOVES_ON = "waiting only for steps that this code lacks. Each will move on once the old workers have gone."
_MISSES_ENTRY = "which has gained an entry step. It will not run for them."
_IS_SUSPENDED = f"which now has only an entry step. Each will be suspended before that runs. {_KEEP_STEPS}"
_FINDINGS = {
    Part.STATE: (FindingKind.GONE_STATE, "in or due to time out to the state {name!r}, which this code lacks", _RENAME),
    Part.WAY_OUT: (FindingKind.CHANGED_TO_END, "waiting in {name!r}, an end state in this code", _KEEP_STEPS),
    Part.COMPENSATION: (
        FindingKind.GONE_COMPENSATION,
        "owing the compensation {name!r}, which this code lacks",
        _RENAME,
    ),
    Part.COMMAND: (FindingKind.GONE_COMMAND, "owing the command {name!r}, which this code lacks", _KEEP),
    Part.EVENT: (FindingKind.GONE_EVENT, "holding the event {name!r}, which this code lacks", _KEEP),
}


def deploy_findings(catalog: Catalog, live: LiveWork) -> Iterator[Finding]:
    for name, cohorts in sorted(live.cohorts.items()):
        if definition := catalog.definitions.get(name):
            yield from _missing_parts(catalog, definition, cohorts)
            earlier = [each for each in live.in_use if each.name == name]
            yield from _gone_steps(definition, cohorts, earlier)
            yield from _changed_states(definition, cohorts, earlier)
            if definition.kind is DefinitionKind.SAGA:
                yield from _changed_chain(definition, cohorts, live)
        else:
            count = cohorts.total()
            message = f"{_has(name, count)} unfinished, and this code does not declare it. {_KEEP}"
            yield error(FindingKind.GONE_DECLARATION, name, message, None, count)


def _has(saga: str, count: int) -> str:
    return f"{saga} has {counted(count, 'instance')}"


def _missing_parts(catalog: Catalog, definition: Definition, cohorts: Counter[Cohort]) -> Iterator[Finding]:
    counts: Counter[Missing] = Counter()
    for cohort, count in cohorts.items():
        counts.update(dict.fromkeys(filter(None, _missing_for(catalog, definition, cohort)), count))
    for (part, name), count in counts.items():
        kind, relation, advice = _FINDINGS[part]
        message = f"{_has(definition.name, count)} {relation.format(name=name)}. {advice.format(name=name)}"
        yield error(kind, f"{definition.name}.{name}", message, definition.source, count)


def _missing_for(catalog: Catalog, definition: Definition, cohort: Cohort) -> Iterator[Missing | None]:
    yield missing_way_on(definition, cohort.state)
    yield from (missing_state(definition, state) for state in cohort.awaited_states)
    yield from (missing_undo(definition, catalog.commands, name) for name in cohort.owed)
    yield from (missing_command(definition, catalog.commands, name) for name in cohort.commands)
    yield from (missing_event(definition, event) for event in cohort.events)


def _gone_steps(definition: Definition, cohorts: Counter[Cohort], earlier: list[Outline]) -> Iterator[Finding]:
    """About the steps that no event of their own names."""
    counts: Counter[tuple[str, str]] = Counter()
    had_late_step = {event for each in earlier for event in each.late_steps}
    for cohort, count in cohorts.items():
        state = definition.renamed.get(cohort.state or "", cohort.state)
        for trigger, word in ((ENTRY, "entry"), (CHILDREN, "CHILDREN")):
            if trigger in cohort.queued and state in definition.states and (state, trigger) not in definition.step_at:
                counts[word, state] += count
        after_the_rollback = cohort.events & had_late_step if state == COMPENSATING else ()
        for event in cohort.stragglers.union(after_the_rollback) - definition.late_steps.keys():
            counts["when_late", event] += count
    for (word, name), count in counts.items():
        message = f"{_has(definition.name, count)} due to run the {word} step of {name!r}, "
        message += f"which this code lacks. {_KEEP}"
        yield error(FindingKind.GONE_STEP, f"{definition.name}.{name}", message, definition.source, count)


def _changed_states(definition: Definition, cohorts: Counter[Cohort], earlier: list[Outline]) -> Iterator[Finding]:
    """About instances that this code would not have left as they are."""
    overdue = {each for old in earlier for each in catch_ups(old, definition)}
    counts: Counter[tuple[str, str]] = Counter()
    for cohort, count in cohorts.items():
        state = definition.renamed.get(cohort.state or "", cohort.state or "")
        entry = definition.step_at.get((state, ENTRY))
        if any(each.state == state and each.after and each.is_overdue(cohort.stayed) for each in overdue):
            counts[state, _MOVES_ON] += count
        elif entry and ENTRY not in cohort.stayed | cohort.queued:
            counts[state, _IS_SUSPENDED if entry.target else _MISSES_ENTRY] += count
    for (state, fate), count in counts.items():
        report = error if fate == _IS_SUSPENDED else warning
        message = f"{_has(definition.name, count)} in {state!r}, {fate}"
        yield report(FindingKind.CHANGED_STATE, f"{definition.name}.{state}", message, definition.source, count)


def _changed_chain(definition: Definition, cohorts: Counter[Cohort], live: LiveWork) -> Iterator[Finding]:
    """Compares what lies ahead of each instance with what did under the code that started it."""
    affected = sent_back = 0
    orders: dict[str, None] = {}
    for cohort, count in cohorts.items():
        began_under = live.outlines.get((definition.name, cohort.fingerprint))
        old = [definition.renamed.get(state, state) for state in began_under.chain] if began_under else []
        old, new = [state for state in old if state in definition.chain], [s for s in definition.chain if s in old]
        state = definition.renamed.get(cohort.state or "", cohort.state)
        if state in new and (ahead := new[new.index(state) + 1 :]) != old[old.index(state) + 1 :]:
            affected += count
            sent_back += count * any(definition.renamed.get(each, each) in ahead for each in cohort.visited)
            orders[f"from {' → '.join(old)} to {' → '.join(new)}"] = None
    if affected:
        message = f"The chain of {definition.name} has changed {min(orders)}. "
        message += f"That changes what lies ahead of {counted(affected, 'instance')}"
        message += f", and would send {sent_back:,} back to a state already visited, which fails." if sent_back else "."
        severity = Severity.ERROR if sent_back else Severity.WARNING
        yield Finding(FindingKind.CHANGED_CHAIN, severity, definition.name, message, definition.source, affected)
