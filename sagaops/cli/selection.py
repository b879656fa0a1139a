"""The options that choose instances."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias

from typer import Argument, Option

from sagaops.cli import completion
from sagaops.cli.exits import UsageError
from sagaops_engine.errors import NotFoundError

if TYPE_CHECKING:
    from sagaops_engine.operating import InstanceSet, Operator


def which(name: str, help: str, metavar: str | None = None, **details: Any) -> Any:
    return Option(name, help=help, metavar=metavar, rich_help_panel="Which", show_default=False, **details)


SagaOption: TypeAlias = Annotated[str | None, which("--saga", "Of this saga.", "NAME", autocompletion=completion.sagas)]
FailureOption: TypeAlias = Annotated[
    list[str] | None, which("--failure", "In this failure group. Repeat it for more.", "GROUP")
]
IdArgument: TypeAlias = Annotated[str, Argument(metavar="ID", help="The instance's correlation id.")]
LimitOption: TypeAlias = Annotated[int | None, Option(min=1, max=10**15, metavar="N", help="Stop after this many.")]
CountOption: TypeAlias = Annotated[bool, Option("--count", help="Print only how many there are.")]

SagaAsOption: TypeAlias = Annotated[str | None, Option("--saga", hidden=True)]
"""Where the saga is an argument, since the other commands teach people to write `--saga`."""


def one_saga(as_argument: str | None, as_option: str | None) -> str | None:
    if len({as_argument, as_option} - {None}) > 1:
        raise UsageError(f"Name one saga: {as_argument} or {as_option}.")
    return as_option if as_argument is None else as_argument


def require_known_groups(operator: "Operator", groups: list[str] | None) -> None:
    """A mistyped group is an error. One that has emptied is an empty set, so a script can run again."""
    for group in groups or ():
        try:
            operator.failure(group)
        except NotFoundError:
            if not operator.has_failed_lately(group):
                raise


@dataclass(frozen=True)
class InstanceFilter:
    """The options that filter instances. All that are given must hold."""

    saga: SagaOption = None
    state: Annotated[
        list[str] | None,
        which("--state", "In this state. Repeat it for more.", "NAME", autocompletion=completion.states),
    ] = None
    suspended: Annotated[bool, which("--suspended", "With a failed or in-doubt row.")] = False
    stalled: Annotated[bool, which("--stalled", "With an early event that has waited too long.")] = False
    active: Annotated[bool, which("--active", "Not finished.")] = False
    parent: Annotated[str | None, which("--parent", "A child of the instance with this id.", "ID")] = None
    failure: FailureOption = None
    where: Annotated[list[str] | None, which("--where", "A filter, such as 'state:paid idle:>2h'.", "FILTER")] = None

    @property
    def looks_at_instances(self) -> bool:
        """Whether it asks for more than a row could tell."""
        return bool(
            self.state or self.suspended or self.stalled or self.active or self.where or self.parent is not None
        )

    def instances(self, operator: "Operator") -> "InstanceSet":
        found = operator.instances(self.saga)
        if self.state:
            found = found.in_state(*self.state)
        for condition in ("suspended", "stalled", "active"):
            if getattr(self, condition):
                found = found.having("is", condition)
        if self.failure:
            found = found.having("failure", *self.failure)
        for text in self.where or ():
            found = found.where(text)
        # Last, since `where` checks the filter at once, and a later one may say which saga the parent is of.
        return found if self.parent is None else found.having("parent", self.parent)
