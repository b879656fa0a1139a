"""How often and how soon a step that raised is tried again."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from sagaops_engine.definitions.checks import is_exception_class
from sagaops_engine.definitions.model import FAIL, Keyword
from sagaops_engine.errors import DefinitionError
from sagaops_engine.values.times import Duration, to_seconds


@dataclass(frozen=True, init=False)
class RetryPolicy:
    """The delay after attempt n is `min(cap, base * 2**(n-1))`, half of it random.

    `max_attempts` counts the first try, and None is unbounded. `retry_on=None` matches every Exception.
    When the tries run out the instance is suspended, or with `then=FAIL` it rolls back.
    """

    max_attempts: int | None
    base: float
    cap: float
    retry_on: tuple[type[BaseException], ...]
    then: Literal[Keyword.FAIL] | None

    def __init__(
        self,
        max_attempts: int | None = 3,
        base: Duration = 10,
        cap: Duration = 30,
        retry_on: Sequence[type[BaseException]] | None = None,
        then: Literal[Keyword.FAIL] | None = None,
    ) -> None:
        if then is not None and (then is not FAIL or max_attempts is None):
            raise DefinitionError("RetryPolicy: then is FAIL or None, and FAIL needs a number in max_attempts.")
        if max_attempts is not None and (type(max_attempts) is not int or max_attempts < 1):
            raise DefinitionError(f"RetryPolicy: max_attempts is 1 or more, or None, not {max_attempts!r}.")
        errors = (Exception,) if retry_on is None else retry_on
        if not isinstance(errors, Sequence) or not all(map(is_exception_class, errors)):
            raise DefinitionError(f"RetryPolicy: retry_on is a list of exception classes, not {retry_on!r}.")
        try:
            vars(self).update(base=to_seconds(base), cap=to_seconds(cap))
        except ValueError as error:
            raise DefinitionError(f"RetryPolicy: base and cap {error}.") from None
        vars(self).update(max_attempts=max_attempts, retry_on=tuple(errors), then=then)

    def delay(self, attempt: int, jitter: float) -> float:
        """Seconds to wait after the given attempt, with `jitter` drawn from 0 to 1."""
        ceiling = min(self.cap, self.base * 2.0 ** min(attempt - 1, 128))
        return ceiling * (1 + jitter) / 2


Retries: TypeAlias = tuple[RetryPolicy, ...]
RetriesArgument: TypeAlias = RetryPolicy | Sequence[RetryPolicy] | None

STEP_RETRIES: Retries = (RetryPolicy(),)
COMPENSATION_RETRIES: Retries = (RetryPolicy(max_attempts=10, base=5, cap=600),)
QUICK_RETRIES: Retries = (RetryPolicy(max_attempts=4, base=0, cap=0),)


def to_retries(given: RetriesArgument, default: Retries) -> Retries:
    if given is None:
        return default
    policies = tuple(given) if isinstance(given, Sequence) else (given,)
    if not all(isinstance(policy, RetryPolicy) for policy in policies):
        raise ValueError(f"retry_policy is a RetryPolicy or a list of them, not {given!r}")
    return policies
