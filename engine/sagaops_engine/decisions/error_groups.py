"""Looks inside exception groups, such as a TaskGroup raises, whose own type and message say nothing of the cause."""

from sagaops_engine.definitions.retry import Retries
from sagaops_engine.errors import Refused


def errors_inside(error: BaseException) -> list[BaseException]:
    """The errors in a group and its subgroups, or else the error itself."""
    if isinstance(error, BaseExceptionGroup):
        return [inner for member in error.exceptions for inner in errors_inside(member)]
    return [error]


def policy_position(error: BaseException, retries: Retries) -> int | None:
    """The place of the first policy that retries the error. For a group it is that of its main error."""
    main = main_error(error, retries)
    for position, policy in enumerate(retries):
        if isinstance(main, policy.retry_on):
            return position
        # A policy may also ask for groups by name, whatever they hold.
        if any(issubclass(kind, BaseExceptionGroup) and isinstance(error, kind) for kind in policy.retry_on):
            return position
    return None


def main_error(error: BaseException, retries: Retries) -> BaseException:
    """The one error that stands for a group.

    One that no policy retries comes first, so a group is retried only if all of it may be. Ties go by name, so that the
    order in which tasks happened to fail does not split a group of failures.
    """
    if not isinstance(error, BaseExceptionGroup):
        return error

    def rank(inner: BaseException) -> tuple[bool, int, str]:
        position = policy_position(inner, retries)
        return isinstance(inner, Refused), -1 if position is None else position, type(inner).__qualname__

    return min(errors_inside(error), key=rank)
