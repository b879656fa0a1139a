"""Commands, their three effects, and `dispatch`."""

import asyncio
import contextlib
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
from sqlalchemy import exc, text

from sagaops import (
    DispatchError,
    Domain,
    InputError,
    NotFoundError,
    PayloadError,
    Refused,
    RetryPolicy,
    Saga,
    SagaopsError,
    during,
    start_with,
)
from tests.engine.shop import domain_of, fate, ledger, listener
from tests.support import running, wait_until

EFFECTS = ["local", "idempotent", "once"]


@pytest.fixture
def entries(engine):
    """Reads the application's own table."""
    with engine.begin() as connection:
        connection.execute(text("CREATE TABLE entries (id INTEGER PRIMARY KEY)"))

    def read():
        with engine.connect() as connection:
            return connection.execute(text("SELECT id FROM entries ORDER BY id")).scalars().all()

    return read


def enter(command, arguments):
    command.connection.execute(text("INSERT INTO entries VALUES (:id)"), arguments)


@pytest.fixture
def bank_with(make_app, script, clock):
    """Pay emits Paid, and a policy triggers it on Asked."""

    def make(effect, *sagas, **options):
        bank = domain_of(script, {"Pay": ["Paid"]}, effect=effect, **options)
        bank.policy("PayWhenAsked", on="Asked", trigger="Pay")
        return make_app(*sagas, domains=[bank], clock=clock)

    return make


def react(app, **payload):
    app.publish("Asked", payload)
    app.drain()
    return [row for row in ledger(app) if row.kind == "command"][-1]


@pytest.mark.parametrize("effect", EFFECTS)
def test_dispatch_runs_a_command_and_its_events_reach_sagas(bank_with, effect):
    app = bank_with(effect, listener("Paid", heard := []))
    result = app.dispatch("Bank::Pay", {"id": 1})
    assert (heard, result.reactions, app.operator.row(result.id).status) == ([{"id": 1}], [], "processed")


@pytest.mark.parametrize("effect", EFFECTS)
def test_dispatch_tries_once_and_tells_a_refusal_from_a_defect(bank_with, script, clock, effect):
    app = bank_with(effect)
    script.refuses("Pay", "insufficient funds")
    with pytest.raises(Refused, match="insufficient funds"):
        app.dispatch("Pay")
    script.breaks("Pay", KeyError("bug"))
    with pytest.raises(KeyError, match="bug"):
        app.dispatch("Pay")
    clock.advance(3600)
    app.drain()
    refusal, defect = ledger(app)
    assert (refusal.status, refusal.reason, refusal.error) == ("refused", "insufficient funds", None)
    assert (defect.status, len(script.calls)) == ("in_doubt" if effect == "once" else "failed", 2)
    assert "KeyError" in defect.error
    assert [row.id for row in app.operator.rows().having("status", defect.status)] == [defect.id]


@pytest.mark.parametrize("effect", EFFECTS)
def test_arguments_that_do_not_fit_are_defects_and_never_doubts(make_app, effect):
    bank, seen = Domain("Bank"), []

    @bank.command("Pay", effect=effect)
    def pay(command, amount: Decimal, memo="none"):
        seen.append((amount, memo))

    app = make_app(domains=[bank])
    for arguments, named in [({}, "amount"), ({"amount": 1, "colour": 2}, "colour"), ({"amount": "lots"}, "amount")]:
        with pytest.raises(PayloadError, match=named):
            app.dispatch("Pay", arguments)
    assert [row.status for row in ledger(app)] == ["failed"] * 3
    app.dispatch("Pay", {"amount": Decimal("1.10")})
    assert seen == [(Decimal("1.10"), "none")]


def test_a_refusal_may_be_of_the_applications_own_class(bank_with, script):
    class Overdrawn(Refused):
        def __init__(self, short):
            self.short = short

        def __str__(self):
            return f"short by {self.short}"

    app = bank_with("local")
    script.breaks("Pay", Overdrawn(5))
    assert react(app).reason == "short by 5"
    with pytest.raises(Overdrawn):
        app.dispatch("Pay")


def test_a_command_emits_only_what_it_declared_and_only_through_emit(bank_with, script):
    app = bank_with("idempotent")
    misuses = {
        "Did you mean 'Paid'": lambda command, _: command.emit("Payd", {}),
        "command.emit": lambda *_: app.publish("Paid", {}),
        "let a policy trigger it": lambda *_: app.dispatch("Pay"),
        'effect="local"': lambda command, _: command.connection,
    }
    for message, misuse in misuses.items():
        script.on("Pay", misuse)
        with pytest.raises((SagaopsError, AttributeError), match=message):
            app.dispatch("Pay")
    assert [row.status for row in ledger(app)] == ["failed"] * 4


def test_dispatch_needs_a_name_that_means_one_command(make_app, script):
    app = make_app(domains=[domain_of(script, {"Pay": []}, name) for name in ("Bank", "Shop")])
    for name, message in {"Bank::Pya": "Did you mean 'Bank::Pay'", "Pay": "Name the domain"}.items():
        with pytest.raises(NotFoundError, match=message):
            app.dispatch(name)
    assert ledger(app) == []


def test_a_local_commands_writes_and_events_commit_together_or_not_at_all(bank_with, script, entries):
    app = bank_with("local", listener("Paid", heard := []))
    for id, error in enumerate([Refused("no"), KeyError()]):

        def enter_and_raise(*arguments, error=error):
            enter(*arguments)
            raise error

        script.on("Pay", enter_and_raise)
        with pytest.raises(type(error)):
            app.dispatch("Pay", {"id": id})
    script.on("Pay", enter)
    app.dispatch("Pay", {"id": 2})
    assert (entries(), heard) == ([2], [{"id": 2}])


def test_a_local_command_that_raises_rolls_back_its_own_writes_alone(bank_with, script, entries):
    app = bank_with("local")
    script.on("Pay", enter)
    app.publish_many(("Asked", {"id": id}) for id in (1, 1, 2))
    app.drain()
    # On PostgreSQL the commands overlap, so either of the first two may lose.
    rows = sorted((row for row in ledger(app) if row.kind == "command"), key=lambda row: row.status)
    assert (sorted(entries()), [row.status for row in rows]) == ([1, 2], ["failed", "processed", "processed"])
    assert [attempt.error_type for attempt in rows[0].tries] == ["IntegrityError"] * 4


def test_a_local_command_may_use_a_savepoint(bank_with, script, entries):
    def enter_twice(command, arguments):
        enter(command, arguments)
        with contextlib.suppress(exc.IntegrityError), command.connection.begin_nested():
            enter(command, arguments)

    script.on("Pay", enter_twice)
    bank_with("local").dispatch("Pay", {"id": 1})
    assert entries() == [1]


@pytest.mark.parametrize("ending", ["commit", "rollback", "close"])
def test_a_local_command_that_ends_the_transaction_is_a_defect_and_writes_nothing(bank_with, script, entries, ending):
    def end_it(command, arguments):
        enter(command, arguments)
        getattr(command.connection, ending)()
        enter(command, {"id": 2})

    script.on("Pay", end_it)
    assert (react(bank_with("local"), id=1).status, entries()) == ("failed", [])


def test_an_idempotent_command_follows_its_retry_policy_with_one_key(bank_with, script):
    keys = []
    script.on("Pay", lambda command, _: keys.append(command.idempotency_key) or 1 / 0)
    app = bank_with("idempotent", retry_policy=RetryPolicy(max_attempts=5, base=0))
    assert (react(app).status, react(app).status) == ("failed", "failed")
    assert keys == [keys[0]] * 5 + [keys[5]] * 5
    assert keys[0] != keys[5]


@pytest.mark.parametrize("effect", ["idempotent", "once"])
def test_a_command_that_runs_outside_may_be_async(make_app, effect):
    bank = Domain("Bank")

    @bank.command("Pay", effect=effect, emits=["Paid"])
    async def pay(command, id):
        await asyncio.sleep(0)
        command.emit("Paid", {"id": id})

    bank.policy("PayWhenAsked", on="Asked", trigger="Pay")
    app = make_app(listener("Paid", heard := []), domains=[bank])
    app.dispatch("Pay", {"id": 1})
    react(app, id=2)
    assert heard == [{"id": 1}, {"id": 2}]


def test_a_once_commands_claim_is_on_disk_before_it_runs(bank_with, script, engine):
    def look(*_):
        with engine.connect() as connection:
            seen.extend(connection.execute(text("SELECT status FROM sagaops_ledger")).scalars())

    seen = []
    script.on("Pay", look)
    react(bank_with("once"))
    assert seen == ["running"]


def test_a_doubt_has_three_answers_and_nothing_else_runs_the_command(bank_with, script, clock):
    app = bank_with("once", listener("Paid", heard := []))
    script.breaks("Pay")
    happened, not_happened, again = rows = [react(app, id=id) for id in range(3)]
    script.mend()
    assert not any([happened.resume(), happened.skip(), happened.replay()])
    clock.advance(10**6)
    app.drain()
    assert ([row.status for row in rows], len(script.calls)) == (["in_doubt"] * 3, 3)
    assert happened.resolve("happened", {"Paid": {"id": "by hand"}})
    assert not_happened.resolve("not_happened", reason="the bank never saw it")
    assert again.resolve("run_again")
    app.drain()
    assert [app.operator.row(row.id).status for row in rows] == ["processed", "refused", "processed"]
    assert (sorted(str(payload["id"]) for payload in heard), len(script.calls)) == (["2", "by hand"], 4)


def test_an_idempotency_key_makes_a_second_dispatch_a_duplicate(bank_with, script):
    app = bank_with("local")
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: app.dispatch("Pay", {"id": 1}, idempotency_key="k"), range(4)))
    assert (script.calls, sorted(result.duplicate for result in results)) == (["Pay"], [False, True, True, True])
    with pytest.raises(InputError, match="other arguments"):
        app.dispatch("Pay", {"id": 2}, idempotency_key="k")


def test_a_key_may_be_tried_again_after_a_refusal_but_not_in_doubt(bank_with, script):
    app = bank_with("once")
    for error, raised in [(Refused(), Refused), (OSError(), OSError), (OSError(), DispatchError)]:
        script.breaks("Pay", error)
        with pytest.raises(raised):
            app.dispatch("Pay", idempotency_key="k")
    assert len(script.calls) == 2


def test_the_command_stays_committed_whatever_its_reactions_do(make_app, script, entries):
    bank = domain_of(script, {"Pay": ["Paid"], "Refuse": [], "Break": []})
    for name in ("Refuse", "Break"):
        bank.policy(f"{name}s", on="Paid", trigger=name)
    script.on("Pay", enter)
    script.refuses("Refuse", "closed")
    script.breaks("Break", KeyError("bug"))
    app = make_app(listener("Paid", heard := []), listener("Paid", [], "Fussy", "customer"), domains=[bank])
    reactions = app.dispatch("Pay", {"id": 1}).reactions
    assert [(each.policy, each.trigger, each.delivered, each.status, each.reason) for each in reactions] == [
        ("Refuses", "Refuse", False, "refused", "closed"),
        ("Breaks", "Break", False, "failed", "KeyError: 'bug'"),
    ]
    (lost,) = app.operator.rows("Fussy")
    assert (entries(), len(heard), fate(lost)) == ([1], 1, "failed")
    assert "MissingCorrelationError" in lost.error
    assert lost.skip()


def test_dispatch_runs_nothing_but_its_own_reactions(bank_with, script):
    app = bank_with("local")
    app.publish("Asked", {})
    app.dispatch("Pay")
    assert script.calls == ["Pay"]


def test_dispatch_returns_its_reactions_when_a_worker_runs_some_of_them(make_app, script):
    bank = domain_of(script, {"Pay": ["Paid"], "Thank": []}, effect="idempotent")
    bank.policy("Thanks", on="Paid", trigger="Thank")
    app = make_app(domains=[bank])
    with running(app.worker()):
        delivered = [each.delivered for _ in range(10) for each in app.dispatch("Pay").reactions]
    assert (delivered, script.calls.count("Thank")) == ([True] * 10, 10)


def test_a_step_may_dispatch_a_command_whose_event_it_then_waits_for(make_shop, script):
    shop = make_shop(domains=[domain_of(script, {"Pay": ["paid"]})])
    script.on("charge", lambda saga: shop.app.dispatch("Pay", {"id": "a"}, idempotency_key=saga.idempotency_key))
    shop.publish("placed")
    with running(shop.app.worker()):
        try:
            wait_until(lambda: shop.state() == "awaiting_shipment", seconds=10)
        finally:
            shop.app.operator.pause("Order")  # It frees a dispatch that is waiting for its own caller.


def test_a_key_that_is_used_again_after_its_pruning_is_a_new_call(make_app, clock):
    bank, heard = Domain("Bank"), []

    @bank.command("Pay", emits=["Paid"], effect="idempotent")
    def pay(command, amount: int):
        if not amount:
            raise Refused("nothing to pay")
        command.emit("Paid", {"id": "a", "amount": amount})

    class Loan(Saga):
        correlate_by, finish_with = "id", "repaid"

        @start_with("granted")
        def grant(self, payload): ...

        @during("owing", on="Paid", repeats=True)
        def count(self, payload):
            heard.append(payload["amount"])
            self.stay()

    app = make_app(Loan, domains=[bank], clock=clock)
    app.publish("granted", {"id": "a"})

    def pay_and_forget(amount):
        try:
            return app.dispatch("Pay", {"amount": amount}, idempotency_key="rent")
        finally:
            app.drain()
            clock.advance(app.settings.retention + 1)
            app.prune()

    first = pay_and_forget(5)
    second = pay_and_forget(5)
    assert (second.id > first.id, second.duplicate, second.reactions, heard) == (True, False, [], [5, 5])
    with pytest.raises(Refused, match="nothing to pay"):
        pay_and_forget(0)
