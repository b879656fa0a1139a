"""What new code would strand among the instances that a ledger holds."""

from collections import Counter
from collections.abc import Iterator

from sagaops_engine.checking.findings import Finding, FindingKind, Severity, error
from sagaops_engine.decisions.legs import REFUSED_LEG
from sagaops_engine.definitions.catalog import Catalog
from sagaops_engine.definitions.definition import Definition
from sagaops_engine.definitions.model import DefinitionKind
from sagaops_engine.store.deploys import Cohort, LiveWork

_RENAME = 'Keep it until they have finished, or carry it over with renamed = {{"{name}": "its_new_name"}}.'
_KEEP = "Keep it until that work is done."
_KEEP_STEPS = "Keep its steps until they have moved on, or cancel them."
_GONE = {
    FindingKind.GONE_STATE: ("in or due to time out to the state", _RENAME),
    FindingKind.GONE_COMPENSATION: ("owing the compensation", _RENAME),
    FindingKind.GONE_COMMAND: ("owing the command", _KEEP),
    FindingKind.GONE_EVENT: ("holding the event", _KEEP),
}


def deploy_findings(catalog: Catalog, live: LiveWork) -> Iterator[Finding]:
    for name, cohorts in sorted(live.cohorts.items()):
        if definition := catalog.definitions.get(name):
            yield from _gone_parts(catalog, definition, cohorts)
            yield from _changed_to_ends(definition, cohorts)
            yield from _changed_chain(definition, cohorts, live)
        else:
            count = cohorts.total()
            message = f"{name} has {_instances(count)} unfinished, and this code does not declare it. {_KEEP}"
            yield error(FindingKind.GONE_DECLARATION, name, message, None, count)


def _instances(count: int) -> str:
    return f"{count:,} instance{'' if count == 1 else 's'}"


def _gone_parts(catalog: Catalog, definition: Definition, cohorts: Counter[Cohort]) -> Iterator[Finding]:
    gone: Counter[tuple[FindingKind, str]] = Counter()
    for cohort, count in cohorts.items():
        gone.update(dict.fromkeys(_lacking(catalog, definition, cohort), count))
    for (kind, name), count in sorted(gone.items()):
        relation, mend = _GONE[kind]
        message = f"{definition.name} has {_instances(count)} {relation} {name!r}, which this code lacks. "
        yield error(kind, f"{definition.name}.{name}", message + mend.format(name=name), definition.source, count)


def _lacking(catalog: Catalog, definition: Definition, cohort: Cohort) -> Iterator[tuple[FindingKind, str]]:
    renamed = definition.renamed
    for state in (cohort.state, *cohort.awaited_states):
        if state and renamed.get(state, state) not in definition.known_states:
            yield FindingKind.GONE_STATE, state
    for name in cohort.owed:
        if "::" in name and definition.kind is not DefinitionKind.SAGA:
            if name not in catalog.commands and name not in definition.commands:
                yield FindingKind.GONE_COMMAND, name
        elif renamed.get(name, name) not in definition.compensations and name != REFUSED_LEG:
            yield FindingKind.GONE_COMPENSATION, name
    for event in cohort.events:
        if event not in definition.steps_for:
            yield FindingKind.GONE_EVENT, event


def _changed_to_ends(definition: Definition, cohorts: Counter[Cohort]) -> Iterator[Finding]:
    """Only entering an end state finishes an instance, so one that is there already would stay for ever."""
    waiting: Counter[str] = Counter()
    for cohort, count in cohorts.items():
        if cohort.state and definition.renamed.get(cohort.state, cohort.state) in definition.end_states:
            waiting[cohort.state] += count
    for state, count in sorted(waiting.items()):
        message = f"{definition.name} has {_instances(count)} waiting in {state!r}, an end state in this code. "
        yield error(
            FindingKind.CHANGED_TO_END, f"{definition.name}.{state}", message + _KEEP_STEPS, definition.source, count
        )


def _changed_chain(definition: Definition, cohorts: Counter[Cohort], live: LiveWork) -> Iterator[Finding]:
    """Compares what lies ahead of each instance with what did under the code that started it."""
    affected = sent_back = 0
    orders: dict[str, None] = {}
    for cohort, count in cohorts.items() if definition.kind is DefinitionKind.SAGA else ():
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
        message += f"That changes what lies ahead of {_instances(affected)}"
        message += f", and would send {sent_back:,} back to a state already visited, which fails." if sent_back else "."
        severity = Severity.ERROR if sent_back else Severity.WARNING
        yield Finding(FindingKind.CHANGED_CHAIN, severity, definition.name, message, definition.source, affected)
