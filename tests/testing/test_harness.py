from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from sqlalchemy import create_engine, insert

from sagaops import (
    FAIL,
    App,
    ConfigurationError,
    Domain,
    InputError,
    NotFoundError,
    Refused,
    RetryPolicy,
    Saga,
    compensation,
    during,
    start_with,
)
from sagaops.demo import banking
from sagaops.demo.banking import tables
from sagaops.testing import Harness, harness

START = datetime(2030, 1, 1, tzinfo=UTC)
DAY = timedelta(days=1)


def trial_saga(on_start=lambda saga: None, retries=None):
    class Trial(Saga):
        correlate_by, finish_with, retry_policy = "id", "subscribed", retries

        @start_with("signed_up", compensate="close")
        def open(self, payload):
            on_start(self)

        @during("trying", on="paid", timeout=30 * DAY, on_timeout="grace")
        async def subscribe(self, payload):
            self.publish("welcomed", {"id": self.correlation_id})
            self.transition_to("subscribed")

        @during("grace", on="paid_late", timeout=7 * DAY, on_timeout=FAIL)
        def forgive(self, payload):
            self.transition_to(payload["then"])

        @compensation
        def close(self):
            self.context["closed"] = True

    return Trial


def breaking(times):
    left = iter(range(times))

    def step(saga):
        if next(left, None) is not None:
            raise ConnectionError("down")

    return step


def test_one_advance_fires_each_timer_at_its_own_time():
    with Harness(trial_saga(), start=START) as test:
        test.publish("signed_up", {"id": 1})
        test.advance(30 * DAY - timedelta(microseconds=1))
        assert test.instance(1).state == "trying"
        test.advance(70 * DAY + timedelta(microseconds=1))
        trial = test.instance(1)
        assert (trial.state, trial.context, trial.finished_at) == ("compensated", {"closed": True}, START + 37 * DAY)
        assert test.now == START + 100 * DAY


def test_async_steps_run_and_what_they_publish_can_be_read():
    with Harness(trial_saga()) as test:
        for event, id in [("paid", 1), ("signed_up", 1), ("signed_up", 2), ("paid", 2)]:
            test.publish(event, {"id": id})
        assert (test.published("welcomed"), test.published("other")) == ([{"id": "1"}, {"id": "2"}], [])
        with pytest.raises(NotFoundError):
            test.instance(3)


def test_a_commands_event_is_listed_once_under_either_name_whoever_hears_it():
    bank = Domain("Bank")
    for name in ("Account.Freeze", "Card.Freeze"):
        bank.command(name, effect="local", emits=["Frozen"])(lambda command, id: command.emit("Frozen", {"id": id}))
    bank.command("Tell", effect="local")(lambda command, id: None)
    for name in ("TellOwner", "TellBranch"):
        bank.policy(name, on="Account.Frozen", trigger="Tell")
    with Harness(bank) as test:
        for id, name in enumerate(["Account.Freeze", "Card.Freeze", "Account.Freeze"]):
            test.dispatch(name, {"id": id})
        ids = [[each["id"] for each in test.published(name)] for name in ("Frozen", "Account.Frozen", "Card.Frozen")]
        assert ids == [[0, 1, 2], [0, 2], [1]]


def test_a_steps_own_error_is_raised_once_it_is_on_disk_and_the_test_can_go_on():
    with Harness(trial_saga(breaking(2)), start=START) as test:
        with pytest.raises(ConnectionError, match="In Trial '1', on signed_up") as raised:
            test.publish("signed_up", {"id": 1})
        assert (raised.traceback[-1].name, test.instance(1).retrying) == ("step", True)
        with pytest.raises(ConnectionError):
            test.advance(DAY)
        assert test.now == test.instance(1).history()[0].tries[-1].at <= START + timedelta(seconds=10)
        test.advance(DAY)
        assert test.instance(1).state == "trying"


def test_retries_can_be_let_through_so_that_only_a_failure_raises():
    with Harness(trial_saga(breaking(5)), raise_on="failure") as test:
        test.publish("signed_up", {"id": 1})
        with pytest.raises(ConnectionError):
            test.advance(DAY)
        assert [attempt.will_retry for attempt in test.failures] == [True, True, False]
        test.instance(1).resume()
        test.advance(DAY)
        assert test.instance(1).state == "trying"


def test_a_forbidden_move_raises_too_unless_nothing_should():
    with Harness(trial_saga(), raise_on="nothing") as test:
        for id in (1, 2):
            test.publish("signed_up", {"id": id})
        test.advance(31 * DAY)
        test.publish("paid_late", {"id": 1, "then": "trying"})
        assert test.instance(1).suspended
        test.raise_on = "error"
        with pytest.raises(Exception, match="never go back"):
            test.publish("paid_late", {"id": 2, "then": "trying"})


@pytest.mark.parametrize("delay", [0, 1])
def test_endless_retries_end_the_call(monkeypatch, delay):
    monkeypatch.setattr(harness, "MAX_FAILED_ATTEMPTS", 20)
    with Harness(trial_saga(breaking(30), RetryPolicy(None, delay, delay)), raise_on="failure") as test:
        with pytest.raises(AssertionError, match="Bound the retries"):
            test.publish("signed_up", {"id": 1})
            test.advance(DAY)
        test.advance(DAY)
        assert test.instance(1).state == "trying"


def test_an_app_is_kept_from_its_own_ledger_and_hooks_and_then_gets_them_back(tmp_path):
    told = []
    app = App(tmp_path / "real.db", [trial_saga(breaking(1))], on_failure=told.append)
    app.publish_listeners.append(told.append)
    with Harness(app, raise_on="nothing") as test:
        app.publish("signed_up", {"id": 1})
        test.run()
        assert (test.instance(1).retrying, told, list(tmp_path.iterdir())) == (True, [], [])
    assert not Path(test.url.removeprefix("sqlite:///")).parent.exists()
    app.publish("signed_up", {"id": 2})
    assert ([row.correlation_id for row in app.operator.rows()], told) == (["2"], [None])


def test_local_commands_work_on_the_tests_tables():
    with Harness(*banking.app.domains) as test:
        with create_engine(test.url).begin() as connection:
            tables.metadata.create_all(connection)
            rows = [{"number": number, "customer": "C", "balance": 10} for number in ("1-a", "old")]
            connection.execute(insert(tables.accounts), rows)
        with pytest.raises(Refused, match="insufficient"):
            test.dispatch("Account.Debit", {"number": "1-a", "amount": 11})
        with pytest.raises(ValueError, match="In Settlement 'T'"):
            test.dispatch("Transfer.Request", {"reference": "T", "source": "1-a", "target": "old", "amount": 5})
        assert test.instance("T").state == "reversed"
        assert test.published("AccountDebited") == [{"number": "1-a", "amount": 5}]


def test_bad_arguments_are_explained():
    for parts, options in [((), {}), (([trial_saga()],), {}), ((trial_saga(),), {"raise_on": "never"})]:
        with pytest.raises(ConfigurationError):
            Harness(*parts, **options)
    with Harness(trial_saga()) as test, pytest.raises(InputError, match="from zero"):
        test.advance(-1)


def test_a_restart_publishes_nothing():
    with Harness(trial_saga()) as test:
        test.publish("signed_up", {"id": 1})
        test.instance(1).cancel()
        test.run()
        assert test.instance(1).restart()
        test.run()
        assert (test.instance(1).run, test.published("signed_up")) == (2, [{"id": 1}])
