"""Builds a release of the planned application. Its code tells the world of every call, and ends as the world says."""

from sqlalchemy import text

from sagaops import (
    ANY,
    FAIL,
    REFUSED,
    Dispatch,
    Domain,
    Leg,
    Ref,
    RetryPolicy,
    Saga,
    after_rollback,
    compensation,
    during,
    start_with,
)
from sagaops_engine.definitions.catalog import Catalog
from tests.simulation.calls import RECEIPT, end_as_told, hang_if_told, service_of, stage_events
from tests.simulation.names import ENDS, NEW, UNDOS
from tests.simulation.plans import EFFECTS, PROCESS
from tests.simulation.workflows.application import build_workflows

RECORD_EFFECT = text("INSERT INTO effects VALUES (:run)")


def build_release(world, is_new):
    sagas = [_saga(world, plan, is_new) for plan in world.plan.sagas if is_new or not plan.is_new]
    return Catalog([*sagas, *build_workflows(world, is_new)], [_domain(world, is_new)])


def _saga(world, plan, is_new):
    renamed = {name: name + NEW for name in sorted(plan.renamed) if is_new}
    dropped = plan.dropped if is_new else None

    def named(name):
        return renamed.get(name, name)

    def play(saga, name, step, owes):
        run = world.begin_run(name, saga.idempotency_key, declining=step and "gave_up", owes=owes)
        saga.context.setdefault("runs", []).append(run.number)
        stage_events(world, run, saga.publish, saga.correlation_id, step and step.publishes)
        if step and step.jump and world.happens(world.weather.jumping):
            saga.transition_to(named(step.jump))
        if step and world.is_mended(run):
            saga.transition_to(ENDS[0])
        hang_if_told(
            world,
            run,
            publish=lambda: saga.publish(RECEIPT, {"token": run.token}),
            transition_to=lambda: saga.transition_to(ENDS[0]),
            fail=saga.fail,
        )
        end_as_told(run, saga)

    def method(name, step=None, owes=None):
        # Behind a list, so that no seed spends time on having these verbs read from the source.
        plays = [play]
        if step:
            return lambda self, payload: plays[0](self, name, step, owes)
        return lambda self: plays[0](self, name, None, None)

    retries = RetryPolicy(plan.max_attempts, base=2, cap=10)
    rule = (lambda payload, event: payload["id"]) if plan.by_function else "id"
    body = {"correlate_by": rule, "finish_with": ENDS, "retry_policy": retries, "renamed": renamed}
    for step in (step for step in plan.steps if is_new or not step.is_new):
        owes = None if step.compensate == dropped else step.compensate
        body[step.event] = _decorator(step, named, named(owes), is_new)(method(step.event, step, owes))
    for name in UNDOS:
        if name != dropped:
            body[named(name)] = compensation(retry_policy=RetryPolicy(2, base=2))(method(name))
    if plan.after_rollback:
        body["tidy"] = after_rollback(method("tidy"))
    return type(plan.name, (Saga,), body)


def _decorator(step, named, compensate, is_new):
    if step.states == (None,):
        return start_with(step.event, compensate=compensate)
    states = [*map(named, step.states_in(is_new))]
    return during(
        ANY if step.is_new else states if step.stays or len(states) > 1 else states[0],
        on=step.event,
        compensate=compensate,
        repeats=step.repeats,
        timeout=step.timeout,
        on_timeout=step.timeout and (named(step.on_timeout) or FAIL),
    )


def _domain(world, is_new):
    plan, domain = world.plan, Domain("Sim")
    events = [RECEIPT, *dict.fromkeys(event for name in plan.consumers for event in plan.events_of(name))]
    for effect in EFFECTS:
        retries = RetryPolicy(2, base=2) if effect == "idempotent" else None
        uses = None if effect == "local" else service_of(world)
        declare = domain.command(effect, effect=effect, emits=events, retry_policy=retries, uses=uses)
        declare(_command(world, effect, bool(uses)))
    for policy in plan.policies:
        rows = (lambda connection, payload: [{"id": "0"}, {"id": "1"}]) if policy.for_each else None
        domain.policy(policy.name, on=policy.event, trigger=policy.call.effect, args=_args(policy.call), for_each=rows)
    if plan.legs:
        renamed = {state: state + NEW for state in sorted(plan.renamed_states) if is_new}
        legs = [_leg(leg, renamed) for leg in plan.legs]
        domain.process_manager(
            PROCESS, correlate_by="id", starts_on="Opened", ends_on="Closed", legs=legs, renamed=renamed
        )
    return domain


def _command(world, effect, uses_service):
    def perform(command, id, tag, emits, token):
        run = world.begin_run(
            tag, command.idempotency_key, declining="refused", effect=effect, uses_service=uses_service
        )
        if effect == "local":
            command.connection.execute(RECORD_EFFECT, {"run": run.number})
        stage_events(world, run, command.emit, id, emits)
        hang_if_told(world, run, emit=lambda: command.emit(RECEIPT, {"token": run.token}))
        end_as_told(run)

    return perform


def _args(call):
    return {"id": Ref("id"), "tag": call.tag, "emits": call.emits, "token": Ref("token")}


def _leg(leg, renamed):
    dispatches = [
        Dispatch(
            call.effect,
            _args(call),
            undo=call.undo_effect and Dispatch(call.undo_effect, _args(call) | {"tag": f"undo {call.tag}"}),
        )
        for call in leg.calls
    ]
    source, target = (renamed.get(state, state) for state in (leg.source, leg.target))
    return Leg(leg.event or REFUSED, source=source, target=target, dispatch=dispatches, repeats=leg.repeats)
