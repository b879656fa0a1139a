"""The names that `sagaops_engine.operating` exports: all that the command line and the console may use of it."""

from sagaops_engine.decisions.attention import ATTENTION_REASONS as ATTENTION_REASONS
from sagaops_engine.definitions.commands import REFUSED as REFUSED
from sagaops_engine.definitions.model import RESERVED_STATES as RESERVED_STATES
from sagaops_engine.operating.actions.bulk import PATIENCE as PATIENCE
from sagaops_engine.operating.actions.commands import command_for as command_for
from sagaops_engine.operating.actions.registry import ActionName as ActionName, PerAction as PerAction
from sagaops_engine.operating.actions.resolve import DoubtAnswer as DoubtAnswer
from sagaops_engine.operating.public import *  # noqa: F403
from sagaops_engine.operating.queries.conflicts import Conflict as Conflict, conflict_of as conflict_of
from sagaops_engine.operating.queries.filters.checking import CHOICES as CHOICES, FIELDS as FIELDS
from sagaops_engine.operating.queries.filters.syntax import (
    MAX_LENGTH as MAX_LENGTH,
    MAX_VALUES as MAX_VALUES,
    parse as parse,
    parse_duration as parse_duration,
    quote as quote,
)
from sagaops_engine.operating.queries.sets import Item as Item, LazySet as LazySet
from sagaops_engine.operating.queries.sorting import SortOrder as SortOrder, sorted_cursor as sorted_cursor
from sagaops_engine.operating.shared.command_lines import about as about, command_line as command_line, option as option
from sagaops_engine.operating.shared.targets import Subject as Subject
from sagaops_engine.operating.status.health import (
    long_tries as long_tries,
    problems as problems,
    rollback_waves as rollback_waves,
    tolerated as tolerated,
)
from sagaops_engine.store.address import DatabaseArgument as DatabaseArgument
from sagaops_engine.store.operating.hiding import OWN_REASONS as OWN_REASONS
from sagaops_engine.store.publishing import Receipt as Receipt
