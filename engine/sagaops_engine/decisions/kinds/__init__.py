"""What differs between sagas, process managers, policies and dispatched commands."""

from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.kinds.base import Rules
from sagaops_engine.decisions.kinds.process_managers import ProcessManagerRules
from sagaops_engine.decisions.kinds.sagas import SagaRules
from sagaops_engine.decisions.rows import Row
from sagaops_engine.decisions.timing import Fit
from sagaops_engine.definitions.model import DefinitionKind
from sagaops_engine.definitions.outline import Outline

_RULES = {
    DefinitionKind.SAGA: SagaRules(),
    DefinitionKind.PROCESS_MANAGER: ProcessManagerRules(),
    DefinitionKind.POLICY: Rules(),
    DefinitionKind.COMMAND: Rules(),
}


def rules_for(outline: Outline) -> Rules:
    return _RULES[outline.kind]


def fit_of(instance: Instance, outline: Outline, event: Row) -> Fit:
    if event.detail.unroutable and not (instance.is_rolling_back or instance.finished_at is not None):
        return Fit.NOW  # It fails at once, which is how an operator gets to see it.
    return _RULES[outline.kind].fit(instance, outline, event)
