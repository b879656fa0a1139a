"""The names that `sagaops` exports."""

from sagaops.saga import Saga
from sagaops_engine.app import App
from sagaops_engine.checking.checker import check
from sagaops_engine.checking.findings import Finding
from sagaops_engine.definitions.commands import REFUSED, Dispatch, Leg, Ref
from sagaops_engine.definitions.correlation import Alias
from sagaops_engine.definitions.decorators import after_rollback, compensation, during, on_entry, start_with, when_late
from sagaops_engine.definitions.domain import Domain
from sagaops_engine.definitions.model import ANY, CHILDREN, FAIL, NOT_MINE
from sagaops_engine.definitions.retry import RetryPolicy
from sagaops_engine.definitions.saga import Child
from sagaops_engine.errors import (
    ConfigurationError,
    DefinitionError,
    DispatchError,
    ForwardOnlyError,
    InputError,
    LedgerError,
    LedgerUnavailableError,
    MissingCorrelationError,
    MissingEventIdError,
    NotFoundError,
    PayloadError,
    ReadOnlyError,
    Refused,
    SagaopsError,
    SchemaError,
    StepEndedError,
    StepTimeout,
    TransitionError,
    UnstagedPublishError,
    UnstorableError,
    WorkerStuckError,
)
from sagaops_engine.operating.actions import Action, ActionResult
from sagaops_engine.operating.desk import AmbiguousError
from sagaops_engine.operating.filters.syntax import FilterError
from sagaops_engine.operating.health import Thresholds
from sagaops_engine.operating.operator import Operator
from sagaops_engine.operating.records import LedgerRow, SagaInstance
from sagaops_engine.operating.sets import InstanceSet, RowSet
from sagaops_engine.runtime.attempts import CommandRun
from sagaops_engine.runtime.dispatcher import DispatchResult, Reaction
from sagaops_engine.runtime.publisher import Receipt
from sagaops_engine.runtime.worker import Worker
from sagaops_engine.settings import ActiveAttempt, FailedAttempt
from sagaops_engine.values.masking import SECRET_WORDS

__all__ = [
    "ANY",
    "CHILDREN",
    "FAIL",
    "NOT_MINE",
    "REFUSED",
    "SECRET_WORDS",
    "Action",
    "ActionResult",
    "ActiveAttempt",
    "Alias",
    "AmbiguousError",
    "App",
    "Child",
    "CommandRun",
    "ConfigurationError",
    "DefinitionError",
    "Dispatch",
    "DispatchError",
    "DispatchResult",
    "Domain",
    "FailedAttempt",
    "FilterError",
    "Finding",
    "ForwardOnlyError",
    "InputError",
    "InstanceSet",
    "LedgerError",
    "LedgerRow",
    "LedgerUnavailableError",
    "Leg",
    "MissingCorrelationError",
    "MissingEventIdError",
    "NotFoundError",
    "Operator",
    "PayloadError",
    "Reaction",
    "ReadOnlyError",
    "Receipt",
    "Ref",
    "Refused",
    "RetryPolicy",
    "RowSet",
    "Saga",
    "SagaInstance",
    "SagaopsError",
    "SchemaError",
    "StepEndedError",
    "StepTimeout",
    "Thresholds",
    "TransitionError",
    "UnstagedPublishError",
    "UnstorableError",
    "Worker",
    "WorkerStuckError",
    "after_rollback",
    "check",
    "compensation",
    "during",
    "on_entry",
    "start_with",
    "when_late",
]
