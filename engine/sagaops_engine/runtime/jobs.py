"""A row that this worker holds the lease to run, and how running it ended."""

from msgspec import Struct

from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.outcomes import Outcome
from sagaops_engine.decisions.rows import Row
from sagaops_engine.definitions.commands import Command
from sagaops_engine.definitions.functions import Function
from sagaops_engine.definitions.model import Definition
from sagaops_engine.definitions.retry import Retries


class Job(Struct, eq=False, gc=False):
    instance: Instance
    row: Row
    definition: Definition
    function: Function | None
    """None for a policy's `for_each`."""
    retries: Retries
    command: Command | None
    is_local: bool
    """It runs inside the ledger's transaction."""
    needs_start_mark: bool
    lease: int
    version: int | None
    """The stored version that `instance` mirrors. None after a failed commit, which leaves it half changed."""
    attempts: int


class Result(Struct, eq=False, gc=False):
    job: Job
    outcome: Outcome
