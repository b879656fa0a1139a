"""The ways in which running a row can end."""

from typing import TypeAlias, final

from msgspec import Struct

from sagaops_engine.decisions.publications import Publication
from sagaops_engine.decisions.rows import Row
from sagaops_engine.definitions.retry import Retries
from sagaops_engine.values.contexts import StoredContext
from sagaops_engine.values.times import Micros


class Scheduled(Struct, frozen=True):
    at: Micros
    payload: str


class NewChild(Struct, frozen=True):
    start: Row
    required: bool


class Plans(Struct, gc=False):
    """What a step has asked for with the rarer verbs."""

    stays: bool = False
    deadline: Micros | None = None
    schedule: dict[str, Scheduled | None] = {}
    """By event. None takes it off the schedule."""
    aliases: list[tuple[str, str]] = []
    children: dict[tuple[str, str], NewChild] = {}
    """By saga and id."""


class Done(Struct, frozen=True, gc=False):
    """The function returned. The fields are what it asked for, which takes effect at the commit."""

    publications: list[Publication]
    context: StoredContext | None = None
    target: str | None = None
    """What the step gave to `transition_to`."""
    reactions: tuple[Row, ...] = ()
    """The commands that a policy's `for_each` asks for."""
    plans: Plans | None = None


class GaveUp(Struct, frozen=True):
    """A step called `fail`."""

    context: StoredContext
    reason: str
    literal_reason: str = ""
    """As much of it as the code spells out."""


class Declined(Struct, frozen=True):
    """A command was refused."""

    reason: str
    error: BaseException | None = None
    """What the command raised, for the caller of `dispatch`."""


class Raised(Struct, frozen=True):
    """The function raised an error."""

    error: BaseException
    retries: Retries = ()
    """Empty where another try cannot help."""
    traceback: str | None = None
    frame: str = ""


@final
class NotStarted(Struct, frozen=True):
    """The row did not run. With `about_to`, it will as soon as that is on disk."""

    about_to: bool = False


RowOutcome: TypeAlias = Done | GaveUp | Declined | Raised | NotStarted
