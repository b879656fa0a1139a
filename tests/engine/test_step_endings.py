"""Unusual ways in which a step can end: with threads left behind, as a generator, or with a group of errors."""

import asyncio
import functools
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from sagaops import App, Domain, PayloadError, Refused, RetryPolicy, StepEndedError
from tests.engine.shop import domain_of, ledger, listener

ON_CONNECTION_ERRORS = RetryPolicy(3, base=0, retry_on=[ConnectionError])


@pytest.fixture
def make_single(make_single):
    return partial(make_single, retries=ON_CONNECTION_ERRORS)


async def raise_together(*errors):
    async def throw(error):
        raise error

    async with asyncio.TaskGroup() as group:
        for error in errors:
            group.create_task(throw(error))


@pytest.mark.parametrize("ending", [lambda: None, lambda: 1 / 0], ids=["returned", "raised"])
def test_every_verb_raises_once_its_step_has_ended(make_single, ending):
    kept = []
    make_single(lambda self, payload: kept.append(self) or ending()).send("go")
    for verb in (lambda: kept[0].publish("x", {}), lambda: kept[0].transition_to("done"), kept[0].fail):
        with pytest.raises(StepEndedError, match="go has ended"):
            verb()


def test_a_commands_verbs_raise_once_it_has_ended(sqlite_url, script):
    kept = []
    script.on("Pay", lambda command, _: kept.append(command))
    App(sqlite_url, domains=[domain_of(script, {"Pay": ["Paid"]})]).dispatch("Pay")
    for verb in (lambda: kept[0].emit("Paid", {}), lambda: kept[0].connection):
        with pytest.raises(StepEndedError):
            verb()


def test_threads_that_a_step_waits_for_can_all_publish(make_single):
    def step(self, payload):
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(lambda number: self.publish("line", {"id": number}), range(40)))

    make_single(step, others=[listener("line", heard := [])]).send("go")
    assert sorted(each["id"] for each in heard) == list(range(40))


def generator():
    yield


async def async_generator():
    yield


@pytest.mark.parametrize("make", [generator, async_generator])
@pytest.mark.parametrize("is_async", [False, True])
def test_a_step_that_returns_a_generator_fails_at_once(make_single, make, is_async):
    async def asynchronous(self, payload):
        return make()

    single = make_single(asynchronous if is_async else lambda self, payload: make(), retries=RetryPolicy(3, base=0))
    single.send("go")
    row = single.row("go")
    assert (row.status, row.attempts, single.state()) == ("failed", 1, None)
    assert f"{make.__name__} yields" in row.tries[0].message


def test_a_coroutine_that_an_async_decorator_forgot_to_await_is_run(make_single):
    async def step(self, payload):
        self.context["ran"] = True

    @functools.wraps(step)
    async def careless(self, payload):
        return step(self, payload)

    single = make_single(careless)
    single.send("go")
    assert single.find().context == {"ran": True}


@pytest.mark.parametrize(
    ("errors", "attempts", "error_type", "message"),
    [
        ([ConnectionError("reset")], 3, "ConnectionError", "reset"),
        ([ExceptionGroup("inner", [ConnectionError("reset")])], 3, "ConnectionError", "reset"),
        ([KeyError("sku")], 1, "KeyError", "'sku'"),
        ([ConnectionError("reset"), KeyError("sku")], 1, "KeyError", "'sku' (along with ConnectionError)"),
        ([KeyError("sku"), ConnectionError("reset")], 1, "KeyError", "'sku' (along with ConnectionError)"),
    ],
)
def test_retries_and_messages_go_by_the_errors_inside_a_group(make_single, errors, attempts, error_type, message):
    single = make_single(lambda self, payload: raise_together(*errors))
    single.send("go")
    row = single.row("go")
    assert (row.attempts, row.tries[-1].error_type, row.tries[-1].message) == (attempts, error_type, message)


@pytest.mark.parametrize(
    ("error", "retry_on", "attempts"), [(KeyError(), [ExceptionGroup], 3), (PayloadError("misfit"), None, 1)]
)
def test_a_policy_may_name_groups_and_retries_no_hopeless_error_in_one(make_single, error, retry_on, attempts):
    single = make_single(lambda self, payload: raise_together(error), retries=RetryPolicy(3, base=0, retry_on=retry_on))
    single.send("go")
    assert single.row("go").attempts == attempts


def test_two_causes_inside_groups_are_two_failure_groups(make_single):
    single = make_single(lambda self, payload: raise_together(KeyError() if payload["id"] < "c" else ValueError()))
    for id in "abc":
        single.send("go", id=id)
    a, b, c = (single.row("go", id).failure for id in "abc")
    assert a == b != c
    assert single.row("go").tries[0].frame.endswith(".throw")


def test_fail_inside_a_task_group_rolls_back(make_single):
    async def step(self, payload):
        async def give_up():
            self.fail("no stock")

        async with asyncio.TaskGroup() as group:
            group.create_task(give_up())
            group.create_task(asyncio.sleep(60))

    single = make_single(step)
    single.send("go")
    assert (single.state(), single.find().reason) == ("compensated", "no stock")


@pytest.mark.parametrize(
    ("errors", "raised", "status"),
    [([Refused("no funds")], Refused, "refused"), ([Refused("no funds"), KeyError()], ExceptionGroup, "failed")],
)
def test_a_refusal_inside_a_task_group_is_a_refusal_unless_a_defect_came_with_it(sqlite_url, errors, raised, status):
    bank = Domain("Bank")
    bank.command("Pay", effect="idempotent")(lambda command: raise_together(*errors))
    app = App(sqlite_url, domains=[bank])
    with pytest.raises(raised):
        app.dispatch("Pay")
    assert [row.status for row in ledger(app)] == [status]
