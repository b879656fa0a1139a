"""`around_step` hooks wrap every try, and can fail one but never make one succeed."""

import asyncio
import threading
from contextlib import asynccontextmanager, contextmanager, nullcontext, suppress
from contextvars import ContextVar

import pytest

from sagaops import App, ConfigurationError, Refused, RetryPolicy, StepTimeout
from sagaops.testing import Harness
from sagaops_engine.runtime.calling import timekeeper
from tests.engine.shop import Gate, domain_of
from tests.support import wait_until

LIMIT = 0.15
tenant = ContextVar("tenant", default=None)


def as_async_hook(generator):
    @asynccontextmanager
    async def hook(attempt):
        task = asyncio.current_task()
        await asyncio.sleep(0)
        with contextmanager(generator)(attempt):
            yield
        assert asyncio.current_task() is task

    return hook


def as_async_step(function):
    async def step(self, payload):
        await asyncio.sleep(0)
        function(self, payload)

    return step


@pytest.fixture(params=[contextmanager, as_async_hook], ids=["sync hook", "async hook"])
def as_hook(request):
    return request.param


@pytest.fixture(params=[lambda function: function, as_async_step], ids=["def", "async def"])
def as_step(request):
    return request.param


@pytest.fixture
def gate():
    made = Gate()
    yield made
    made.open()
    wait_until(lambda: timekeeper.count_abandoned() == 0)


def recording(heard):
    @contextmanager
    def hook(attempt):
        attempt.add_done_callback(lambda error: heard.append(("done", type(error).__name__)))
        try:
            yield
        except BaseException as error:
            heard.append(("saw", type(error).__name__))
            raise

    return hook


def test_hooks_nest_in_order_and_the_step_sees_their_context_variables(make_single, as_hook, as_step):
    calls = []

    def named(name):
        def hook(attempt):
            calls.append((name, tenant.get()))
            token = tenant.set(f"{name} {attempt.correlation_id}")
            yield
            tenant.reset(token)
            calls.append((f"/{name}", tenant.get()))

        return hook

    hooks = [as_hook(named("one")), contextmanager(named("two")), as_hook(named("three"))]
    single = make_single(as_step(lambda self, payload: calls.append(("step", tenant.get()))), around_step=hooks)
    single.send("go")
    entered = [("one", None), ("two", "one a"), ("three", "two a"), ("step", "three a")]
    assert calls == [*entered, ("/three", "two a"), ("/two", "one a"), ("/one", None)]
    assert single.state() == "done"


def test_a_sync_hook_is_on_the_thread_of_its_step_even_inside_an_async_one(make_single, as_step):
    threads = []

    def note(*_):
        threads.append(threading.get_ident())
        return nullcontext()

    make_single(as_step(note), around_step=[as_async_hook(lambda attempt: (yield)), note]).send("go")
    assert len(threads) == 2 and len(set(threads)) == 1


def test_every_try_of_a_step_and_a_compensation_is_wrapped(make_shop, script):
    seen = []

    def hook(attempt):
        seen.append((attempt.saga, attempt.correlation_id, attempt.name, attempt.kind, attempt.attempt))
        return nullcontext()

    shop = make_shop(retries=RetryPolicy(max_attempts=2, base=1), around_step=[hook])
    script.breaks("refund")
    shop.send("placed", "withdrawn")
    shop.wait(5)
    assert {each[:2] for each in seen} == {(shop.find().saga, "a")}
    steps = [("placed", "step", 1), ("withdrawn", "step", 1)]
    assert [each[2:] for each in seen] == [*steps, ("refund", "compensation", 1), ("refund", "compensation", 2)]


@pytest.mark.parametrize("effect", ["local", "idempotent", "once"])
def test_a_dispatched_command_is_wrapped(sqlite_url, script, as_hook, effect):
    def hook(attempt):
        script(f"{attempt.kind} {attempt.name} {attempt.attempt}")
        yield

    App(sqlite_url, domains=[domain_of(script, {"Pay": []}, effect=effect)], around_step=[as_hook(hook)]).dispatch(
        "Pay"
    )
    assert script.calls == ["command Bank::Pay 1", "Pay"]


def test_a_policys_for_each_is_wrapped(sqlite_url, script):
    bank = domain_of(script, {"Open": ["Opened"], "Greet": []})
    bank.policy("Welcome", on="Opened", trigger="Greet", for_each=lambda connection, payload: [{"number": 1}])
    App(sqlite_url, domains=[bank], around_step=[lambda attempt: nullcontext(script(attempt.kind))]).dispatch("Open")
    assert script.calls == ["command", "Open", "for_each", "command", "Greet"]


def test_an_error_that_a_hook_swallows_still_fails_the_try(make_single, as_hook, as_step):
    def swallow(attempt):
        with suppress(KeyError):
            yield

    heard = []
    single = make_single(
        as_step(lambda self, payload: payload["sku"]), around_step=[recording(heard), as_hook(swallow)]
    )
    single.send("go")
    assert (single.fate("go"), heard) == ("failed", [("saw", "KeyError"), ("done", "KeyError")])
    assert single.row("go").tries[0].frame.endswith(".<lambda>")
    assert "in swallow" not in single.row("go").error


@pytest.mark.parametrize("moment", ["before", "after", "after fail"])
def test_a_hook_that_raises_fails_the_try(make_single, as_hook, as_step, moment):
    ran = []

    def hook(attempt):
        if moment != "before":
            with suppress(BaseException):
                yield
        raise OSError("no tenant")

    def step(self, payload):
        ran.append(self.publish("staged", {}))
        if moment == "after fail":
            self.fail()

    single = make_single(as_step(step), around_step=[as_hook(hook)])
    single.send("go")
    assert (single.row("go").tries[0].error_type, len(ran)) == ("OSError", moment != "before")
    assert [(row.name, row.status) for row in single.app.operator.rows()] == [("go", "failed")]


def test_fail_passes_through_hooks_and_is_no_error(make_single, as_hook, as_step):
    def hook(attempt):
        attempt.add_done_callback(heard.append)
        try:
            yield
        except Exception as error:
            heard.append(error)

    heard = []
    single = make_single(as_step(lambda self, payload: self.fail("no")), around_step=[as_hook(hook)])
    single.send("go")
    assert (single.state(), heard) == ("compensated", [None])


@pytest.mark.parametrize(("has_run", "status"), [(False, "refused"), (True, "in_doubt")])
def test_a_hook_cannot_refuse_a_command_that_has_had_its_effect(sqlite_url, script, has_run, status):
    @contextmanager
    def hook(attempt):
        if has_run:
            yield
        raise Refused("not allowed")

    app = App(sqlite_url, domains=[domain_of(script, {"Pay": []}, effect="once")], around_step=[hook])
    with pytest.raises(Refused):
        app.dispatch("Pay")
    assert [row.status for row in app.operator.rows()] == [status]


def test_a_step_never_starts_once_a_hook_has_hung_past_the_time_limit(make_single, gate, as_step):
    def hang(attempt):
        gate.pass_through()
        return nullcontext()

    ran = []
    single = make_single(as_step(lambda self, payload: ran.append(1)), around_step=[hang], time_limit=LIMIT)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(timekeeper, "CANCEL_SECONDS", 0.1)
        single.send("go")
    gate.open()
    wait_until(lambda: timekeeper.count_abandoned() == 0)
    assert (single.row("go").tries[0].error_type, ran) == ("StepTimeout", [])
    assert "gate.pass_through()" in single.row("go").error


@pytest.mark.parametrize("has_run", [False, True])
def test_an_async_hook_that_hangs_is_cancelled(make_single, as_step, has_run):
    @asynccontextmanager
    async def hang(attempt):
        if has_run:
            yield
        await asyncio.sleep(3600)

    single = make_single(as_step(lambda self, payload: None), around_step=[hang], time_limit=LIMIT)
    single.send("go")
    (failure,) = single.row("go").tries
    assert (failure.error_type, failure.abandoned) == ("StepTimeout", has_run)


def test_a_hook_sees_a_cancelled_step_as_a_timeout(make_single):
    async def hang(self, payload):
        await asyncio.sleep(3600)

    heard = []
    single = make_single(hang, around_step=[recording(heard)], time_limit=LIMIT)
    single.send("go")
    assert heard == [("saw", "StepTimeout"), ("done", "StepTimeout")]
    assert "asyncio.sleep(3600)" in single.row("go").error


def test_a_done_callback_hears_of_an_abandoned_try_and_cannot_keep_it_from_failing(make_single, gate, as_hook):
    def broken(attempt):
        attempt.add_done_callback(lambda error: 1 / 0)
        yield

    heard = []
    hooks = [as_hook(broken), recording(heard)]
    single = make_single(lambda self, payload: gate.pass_through(), around_step=hooks, time_limit=LIMIT)
    single.send("go")
    assert (heard, single.fate("go")) == ([("done", "StepTimeout")], "failed")
    gate.open()
    wait_until(lambda: heard[1:] == [("saw", "StepTimeout")])


def test_an_async_hook_that_times_out_stays_open_until_its_def_has_ended(make_single):
    expired, calls = threading.Event(), []

    @asynccontextmanager
    async def hook(attempt):
        try:
            async with asyncio.timeout(0.01):
                asyncio.get_running_loop().call_later(0.05, expired.set)
                yield
        finally:
            calls.append("left")

    single = make_single(lambda self, payload: calls.append(expired.wait(30)), around_step=[hook])
    single.send("go")
    assert (calls, single.row("go").tries[0].error_type) == ([True, "left"], "TimeoutError")


def test_the_harness_breaks_out_of_a_hung_step_inside_a_hook(make_single, gate, as_hook):
    hooks = [as_hook(lambda attempt: (yield))]
    app = make_single(lambda self, payload: gate.pass_through(), around_step=hooks, time_limit=LIMIT).app
    with Harness(app) as test, pytest.raises(StepTimeout):
        test.publish("go", {"id": 1})


def test_the_harness_keeps_the_hooks_unless_it_is_given_others(make_single):
    heard = []
    app = make_single(lambda self, payload: None, around_step=[recording(heard)]).app
    for replacement in ({"around_step": []}, {}):
        with Harness(app, **replacement) as test:
            test.publish("go", {"id": 1})
    assert heard == [("done", "NoneType")]


def test_a_hook_that_gives_no_context_manager_is_named(make_single):
    single = make_single(lambda self, payload: None, around_step=[id])
    single.send("go")
    assert "The hook id must return a context manager, not int" in single.row("go").error


def undecorated(attempt):
    yield


async def undecorated_async(attempt):
    yield


@pytest.mark.parametrize(
    ("hooks", "message"),
    [
        (nullcontext, "must be a list"),
        ([undecorated], "@contextmanager on undecorated"),
        ([undecorated_async], "@asynccontextmanager on undecorated_async"),
        ([contextmanager(undecorated)(None)], "a function that returns a context manager"),
        (["hook"], "a function that returns a context manager"),
    ],
)
def test_what_is_no_hook_is_refused_at_once(hooks, message):
    with pytest.raises(ConfigurationError, match=message):
        App("never-opened.db", around_step=hooks)
