"""The types of the operator API that `sagaops` exports to applications."""

from sagaops_engine.definitions.outline import Outline as Outline
from sagaops_engine.operating.actions.audit import OperationRecord as OperationRecord, Outcome as Outcome
from sagaops_engine.operating.actions.base import ActionResult as ActionResult
from sagaops_engine.operating.actions.bulk import Progress as Progress
from sagaops_engine.operating.actions.copy import CopyResult as CopyResult
from sagaops_engine.operating.actions.previews import Preview as Preview
from sagaops_engine.operating.actions.publish import EventChecker as EventChecker, PublishResult as PublishResult
from sagaops_engine.operating.actions.registry import Action as Action
from sagaops_engine.operating.actions.withdraw import Withdrawal as Withdrawal
from sagaops_engine.operating.explain.advice import (
    EventDraft as EventDraft,
    Explanation as Explanation,
    NextStep as NextStep,
)
from sagaops_engine.operating.explain.families import ChildCounts as ChildCounts, Relative as Relative
from sagaops_engine.operating.explain.rollbacks import Rollback as Rollback, Undo as Undo
from sagaops_engine.operating.explain.timeline import Moment as Moment, Move as Move
from sagaops_engine.operating.operator import Operator as Operator
from sagaops_engine.operating.queries.causes import CauseNode as CauseNode, CauseTree as CauseTree
from sagaops_engine.operating.queries.filters.completion import Completion as Completion
from sagaops_engine.operating.queries.filters.syntax import FilterError as FilterError
from sagaops_engine.operating.queries.following import Follower as Follower
from sagaops_engine.operating.queries.records import (
    AliasValue as AliasValue,
    LedgerRow as LedgerRow,
    SagaInstance as SagaInstance,
    Try as Try,
)
from sagaops_engine.operating.queries.sets import InstanceSet as InstanceSet, RowSet as RowSet
from sagaops_engine.operating.queries.sorting import SortedInstances as SortedInstances
from sagaops_engine.operating.shared.command_lines import CommandLine as CommandLine
from sagaops_engine.operating.shared.lookup import Found as Found, NearMiss as NearMiss
from sagaops_engine.operating.shared.notes import Mute as Mute, Note as Note
from sagaops_engine.operating.shared.paging import Count as Count, Page as Page
from sagaops_engine.operating.shared.services import ServiceStatus as ServiceStatus
from sagaops_engine.operating.shared.session import AmbiguousError as AmbiguousError
from sagaops_engine.operating.shared.targets import Target as Target
from sagaops_engine.operating.status.charts import GraphCounts as GraphCounts, Series as Series
from sagaops_engine.operating.status.failure_history import FailureHistory as FailureHistory
from sagaops_engine.operating.status.failures import FailureGroup as FailureGroup
from sagaops_engine.operating.status.health import Problem as Problem, Thresholds as Thresholds
from sagaops_engine.operating.status.overview import (
    BlockedWork as BlockedWork,
    Overview as Overview,
    RunningTry as RunningTry,
    SagaStatus as SagaStatus,
    WorkerStatus as WorkerStatus,
)
from sagaops_engine.operating.status.report import Report as Report
from sagaops_engine.operating.status.rollback_reasons import (
    RollbackReason as RollbackReason,
    RollbackWave as RollbackWave,
)
from sagaops_engine.operating.status.step_times import StepTime as StepTime
