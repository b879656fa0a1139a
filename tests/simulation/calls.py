"""What all the simulated application's functions do: stage events, hang, and end as the world says."""

from contextlib import suppress

from sagaops import Refused, RetryAfter, Service, StepEndedError
from tests.simulation.names import SERVICE
from tests.simulation.world import RETRY_AFTER

RECEIPT = "receipt"
"""An event that every run stages and nobody handles, so that no recipient's key can hide a second copy."""


class Unreachable(ConnectionError):
    """The service is out."""


def service_of(world):
    if plan := world.plan.service:
        return Service(SERVICE, concurrency=plan.concurrency, per_second=plan.per_second, down_on=[Unreachable])
    return None


def stage_events(world, run, publish, id, event=None):
    for name in filter(None, (RECEIPT, event)):
        token = run.token if name == RECEIPT or world.plan.repeats(name) else "-"
        publish(name, {"id": id, "token": token})
        run.staged.append((name, id))


def hang_if_told(world, run, **verbs):
    """Outlasts the time limit, then tries each verb, and returns as if all had gone well."""
    if run.outcome == "hung":
        world.pass_time_limit()
        for name, verb in verbs.items():
            with suppress(StepEndedError):
                verb()
                run.late_verbs.append(name)


def end_as_told(run, saga=None):
    if run.outcome == "raised":
        raise ConnectionError(run.token)
    if run.outcome == "unreachable":
        raise Unreachable(run.token)
    if run.outcome == "postponed":
        raise RetryAfter(RETRY_AFTER)
    if run.outcome == "refused":
        raise Refused(run.token)
    if run.outcome == "gave_up":
        saga.fail(run.token)
