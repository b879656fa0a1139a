"""The names that `sagaops_engine.operating` exports: all that the command line and the console may use of it."""

from sagaops_engine.decisions.attention import ATTENTION_REASONS
from sagaops_engine.definitions.model import RESERVED_STATES
from sagaops_engine.definitions.outline import Outline
from sagaops_engine.operating.actions.audit import OperationRecord, Outcome
from sagaops_engine.operating.actions.base import ActionResult
from sagaops_engine.operating.actions.bulk import PATIENCE, Progress
from sagaops_engine.operating.actions.commands import command_for
from sagaops_engine.operating.actions.copy import CopyResult
from sagaops_engine.operating.actions.previews import Preview
from sagaops_engine.operating.actions.publish import EventChecker, PublishResult
from sagaops_engine.operating.actions.registry import Action, ActionName, PerAction
from sagaops_engine.operating.actions.resolve import DoubtAnswer
from sagaops_engine.operating.actions.withdraw import Withdrawal
from sagaops_engine.operating.explain.advice import EventDraft, Explanation, NextStep
from sagaops_engine.operating.explain.families import ChildCounts, Relative
from sagaops_engine.operating.explain.rollbacks import Rollback, Undo
from sagaops_engine.operating.explain.timeline import Moment, Move
from sagaops_engine.operating.operator import Operator
from sagaops_engine.operating.queries.causes import CauseNode, CauseTree
from sagaops_engine.operating.queries.conflicts import Conflict, conflict_of
from sagaops_engine.operating.queries.filters.checking import CHOICES, FIELDS
from sagaops_engine.operating.queries.filters.completion import Completion
from sagaops_engine.operating.queries.filters.syntax import (
    MAX_LENGTH,
    MAX_VALUES,
    FilterError,
    parse,
    parse_duration,
    quote,
)
from sagaops_engine.operating.queries.following import Follower
from sagaops_engine.operating.queries.records import AliasValue, LedgerRow, SagaInstance, Try
from sagaops_engine.operating.queries.sets import InstanceSet, Item, LazySet, RowSet
from sagaops_engine.operating.queries.sorting import SortedInstances, SortOrder, sorted_cursor
from sagaops_engine.operating.shared.command_lines import CommandLine, about, command_line, option
from sagaops_engine.operating.shared.lookup import Found, NearMiss
from sagaops_engine.operating.shared.notes import Mute, Note
from sagaops_engine.operating.shared.paging import Count, Page
from sagaops_engine.operating.shared.row_text import row_title
from sagaops_engine.operating.shared.services import ServiceStatus
from sagaops_engine.operating.shared.session import AmbiguousError
from sagaops_engine.operating.shared.targets import Subject, Target
from sagaops_engine.operating.status.charts import GraphCounts, Series
from sagaops_engine.operating.status.failure_history import FailureHistory
from sagaops_engine.operating.status.failures import FailureGroup
from sagaops_engine.operating.status.health import Problem, Thresholds, long_tries, problems, rollback_waves
from sagaops_engine.operating.status.overview import BlockedWork, Overview, RunningTry, SagaStatus, WorkerStatus
from sagaops_engine.operating.status.report import Report
from sagaops_engine.operating.status.rollback_reasons import RollbackReason, RollbackWave
from sagaops_engine.operating.status.step_times import StepTime
from sagaops_engine.store.address import DatabaseArgument
from sagaops_engine.store.publishing import Receipt

# Without this list, a user's type checker takes these names to be private, and their types to be Any.
__all__ = [
    "ATTENTION_REASONS",
    "CHOICES",
    "FIELDS",
    "MAX_LENGTH",
    "MAX_VALUES",
    "PATIENCE",
    "RESERVED_STATES",
    "Action",
    "ActionName",
    "ActionResult",
    "AliasValue",
    "AmbiguousError",
    "BlockedWork",
    "CauseNode",
    "CauseTree",
    "ChildCounts",
    "CommandLine",
    "Completion",
    "Conflict",
    "CopyResult",
    "Count",
    "DatabaseArgument",
    "DoubtAnswer",
    "EventChecker",
    "EventDraft",
    "Explanation",
    "FailureGroup",
    "FailureHistory",
    "FilterError",
    "Follower",
    "Found",
    "GraphCounts",
    "InstanceSet",
    "Item",
    "LazySet",
    "LedgerRow",
    "Moment",
    "Move",
    "Mute",
    "NearMiss",
    "NextStep",
    "Note",
    "OperationRecord",
    "Operator",
    "Outcome",
    "Outline",
    "Overview",
    "Page",
    "PerAction",
    "Preview",
    "Problem",
    "Progress",
    "PublishResult",
    "Receipt",
    "Relative",
    "Report",
    "Rollback",
    "RollbackReason",
    "RollbackWave",
    "RowSet",
    "RunningTry",
    "SagaInstance",
    "SagaStatus",
    "Series",
    "ServiceStatus",
    "SortOrder",
    "SortedInstances",
    "StepTime",
    "Subject",
    "Target",
    "Thresholds",
    "Try",
    "Undo",
    "Withdrawal",
    "WorkerStatus",
    "about",
    "command_for",
    "command_line",
    "conflict_of",
    "long_tries",
    "option",
    "parse",
    "parse_duration",
    "problems",
    "quote",
    "rollback_waves",
    "row_title",
    "sorted_cursor",
]
