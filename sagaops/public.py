"""The names that `sagaops` exports. `X as X` tells a type checker so."""

from sagaops.saga import Saga as Saga
from sagaops_engine.app import App as App
from sagaops_engine.checking.checker import check as check
from sagaops_engine.checking.findings import Finding as Finding
from sagaops_engine.definitions.commands import REFUSED as REFUSED, Dispatch as Dispatch, Leg as Leg, Ref as Ref
from sagaops_engine.definitions.correlation import Alias as Alias
from sagaops_engine.definitions.decorators import (
    after_rollback as after_rollback,
    compensation as compensation,
    during as during,
    on_entry as on_entry,
    start_with as start_with,
    when_late as when_late,
)
from sagaops_engine.definitions.domain import Domain as Domain
from sagaops_engine.definitions.model import ANY as ANY, CHILDREN as CHILDREN, FAIL as FAIL, NOT_MINE as NOT_MINE
from sagaops_engine.definitions.retry import RetryPolicy as RetryPolicy
from sagaops_engine.definitions.saga import Child as Child
from sagaops_engine.definitions.service import Service as Service
from sagaops_engine.errors import (
    ConfigurationError as ConfigurationError,
    DefinitionError as DefinitionError,
    DispatchError as DispatchError,
    ForwardOnlyError as ForwardOnlyError,
    InputError as InputError,
    LedgerError as LedgerError,
    LedgerUnavailableError as LedgerUnavailableError,
    MissingCorrelationError as MissingCorrelationError,
    MissingEventIdError as MissingEventIdError,
    NotFoundError as NotFoundError,
    PayloadError as PayloadError,
    ReadOnlyError as ReadOnlyError,
    Refused as Refused,
    RetryAfter as RetryAfter,
    SagaopsError as SagaopsError,
    SchemaError as SchemaError,
    ServiceUnavailableError as ServiceUnavailableError,
    StepEndedError as StepEndedError,
    StepTimeout as StepTimeout,
    TransitionError as TransitionError,
    UnstagedPublishError as UnstagedPublishError,
    UnstorableError as UnstorableError,
    WorkerStuckError as WorkerStuckError,
)
from sagaops_engine.operating.public import *  # noqa: F403
from sagaops_engine.runtime.calling.attempts import CommandRun as CommandRun
from sagaops_engine.runtime.dispatcher import DispatchResult as DispatchResult, Reaction as Reaction
from sagaops_engine.runtime.worker import Worker as Worker
from sagaops_engine.settings import ActiveAttempt as ActiveAttempt, FailedAttempt as FailedAttempt
from sagaops_engine.store.publishing import Receipt as Receipt
from sagaops_engine.values.masking import SECRET_WORDS as SECRET_WORDS
