"""Policies: their arguments, `for_each`, `across` and the depth limit."""

import itertools

import pytest
from sqlalchemy import text

from sagaops import Ref, Refused
from tests.engine.shop import domain_of, ledger


@pytest.fixture
def bank(script):
    return domain_of(script, {"Account.Freeze": ["Frozen"], "Card.Freeze": ["Frozen"], "Review.Open": []})


@pytest.fixture
def reviews(script):
    """The arguments of each review that was opened."""
    opened = []
    script.on("Review.Open", lambda _, arguments: opened.append(arguments))
    return opened


def test_a_policy_hears_a_bare_event_from_any_command_and_a_qualified_one_from_its_own(make_app, bank):
    bank.policy("Bare", on="Frozen", trigger="Review.Open")
    bank.policy("Qualified", on="Account.Frozen", trigger="Review.Open")
    app = make_app(domains=[bank])
    assert [each.policy for each in app.dispatch("Account.Freeze").reactions] == ["Bare", "Qualified"]
    assert [each.policy for each in app.dispatch("Card.Freeze").reactions] == ["Bare"]


def test_arguments_are_the_whole_payload_or_a_mapping_of_refs_and_literals(make_app, bank, reviews):
    mapping = {"who": Ref("owner.name"), "why": "frozen", "about": {"numbers": [Ref("number"), 0]}, "note": Ref("note")}
    for name, args in {"Whole": None, "Mapped": mapping, "Empty": {}}.items():
        bank.policy(name, on="Frozen", trigger="Review.Open", args=args)
    payload = {"number": 7, "owner": {"name": "n"}, "note": None}
    make_app(domains=[bank]).dispatch("Account.Freeze", payload)
    assert reviews == [payload, {"who": "n", "why": "frozen", "about": {"numbers": [7, 0]}, "note": None}, {}]


def test_a_missing_ref_and_an_unknown_command_are_logged_defects(make_app, bank):
    bank.policy("Needy", on="Frozen", trigger="Review.Open", args={"who": Ref("owner")})
    bank.policy("Misspelt", on="Frozen", trigger="Review.Opne")
    needy, misspelt = make_app(domains=[bank]).dispatch("Account.Freeze").reactions
    assert (needy.status, misspelt.status) == ("failed", "failed")
    assert "'owner'" in needy.reason
    assert "Did you mean 'Bank::Review.Open'" in misspelt.reason


def test_published_events_reach_policies_and_an_event_id_makes_a_redelivery_a_duplicate(make_app, bank, reviews):
    bank.policy("Reviews", on="Reported", trigger="Review.Open")
    app = make_app(domains=[bank])
    events = [("Reported", {"n": n}, event_id) for n, event_id in [(1, None), (1, None), (2, "e"), (2, "e"), (3, "e")]]
    assert [each.outcome for each in app.publish_many(events)] == ["accepted"] * 3 + ["duplicate", "conflict"]
    app.drain()
    assert sorted(each["n"] for each in reviews) == [1, 1, 2]


def test_a_steps_events_reach_policies(make_shop, bank, script, reviews):
    bank.policy("Reviews", on="Reported", trigger="Review.Open")
    script.on("charge", lambda saga: [saga.publish("Reported", {}) for _ in range(2)])
    make_shop(domains=[bank]).send("placed")
    assert reviews == [{}, {}]


def test_for_each_queries_once_and_each_row_fares_alone_in_order(make_app, bank, script):
    def accounts(connection, payload):
        script("query")
        return connection.execute(text("SELECT 3 AS number UNION ALL SELECT 1 UNION ALL SELECT 2 UNION ALL SELECT 4"))

    def review(_, arguments):
        seen.append(arguments)
        if error := {1: Refused("closed"), 2: KeyError()}.get(arguments["number"]):
            raise error

    seen = []
    script.on("Review.Open", review)
    bank.policy("Reviews", on="Frozen", trigger="Review.Open", for_each=accounts)
    reactions = make_app(domains=[bank]).dispatch("Account.Freeze", {"number": 0, "by": "x"}).reactions
    assert [(each.for_row["number"], each.status) for each in reactions] == [
        (3, "processed"),
        (1, "refused"),
        (2, "failed"),
        (4, "processed"),
    ]
    assert (seen[:4], script.calls.count("query")) == ([{"number": n, "by": "x"} for n in (3, 1, 2, 4)], 1)


def test_a_worker_with_one_slot_runs_the_local_commands_of_a_for_each_in_order(make_app, bank, reviews):
    rows = [{"number": number} for number in range(120, 0, -1)]
    bank.policy("Reviews", on="Reported", trigger="Review.Open", for_each=lambda *_: rows)
    app = make_app(domains=[bank])
    app.publish("Reported", {})
    app.worker(concurrency=1).run(drain=True)
    assert reviews == rows


def test_a_query_with_no_rows_triggers_nothing_and_a_broken_one_is_logged(make_app, bank, reviews):
    queries = {
        "Empty": lambda *_: [],
        "Broken": lambda connection, _: connection.execute(text("SELECT * FROM nowhere")),
        "Scalars": lambda *_: [{"fine": 1}, "a1"],
    }
    for name, query in queries.items():
        bank.policy(name, on="Frozen", trigger="Review.Open", for_each=query)
    reactions = make_app(domains=[bank]).dispatch("Account.Freeze").reactions
    assert ([(each.policy, each.status) for each in reactions], reviews) == (
        [("Broken", "failed"), ("Scalars", "failed")],
        [],
    )


def count_for_ever(connection, _):
    return connection.execute(text("WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r) SELECT n FROM r"))


@pytest.mark.parametrize(
    ("query", "limit"),
    [(count_for_ever, "100,000 rows"), (lambda *_: itertools.repeat({"scan": "x" * 2**21}), "256 MiB")],
    ids=["many", "large"],
)
def test_an_endless_for_each_is_stopped_at_the_limit(make_app, bank, reviews, query, limit):
    bank.policy("Reviews", on="Frozen", trigger="Review.Open", for_each=query)
    (reaction,) = make_app(domains=[bank]).dispatch("Account.Freeze").reactions
    assert (reaction.status, reviews) == ("failed", [])
    assert limit in reaction.reason


@pytest.mark.long
@pytest.mark.timeout(1800)
def test_a_for_each_may_give_100_000_rows(make_app, bank, reviews):
    rows = [{"number": number} for number in range(100_000)]
    bank.policy("Reviews", on="Reported", trigger="Review.Open", for_each=lambda *_: rows)
    app = make_app(domains=[bank])
    app.publish("Reported", {})
    app.drain()
    assert reviews == rows


def test_an_absent_domain_is_a_logged_refusal_that_can_be_replayed(make_app, bank, script):
    bank.policy("Reports", on="Frozen", trigger="Report.File", across="Compliance")
    (reaction,) = make_app(domains=[bank]).dispatch("Account.Freeze").reactions
    assert (reaction.status, reaction.reason) == ("refused", "the domain Compliance is not loaded")
    app = make_app(domains=[bank, domain_of(script, {"Report.File": []}, "Compliance")])
    assert app.operator.row(reaction.id).replay()
    app.drain()
    assert (script.calls[-1], app.operator.row(reaction.id).status) == ("Report.File", "processed")
    assert [(each.domain, each.delivered) for each in app.dispatch("Card.Freeze").reactions] == [("Compliance", True)]


@pytest.mark.parametrize("for_each", [None, lambda *_: [{}]], ids=["plain", "for_each"])
def test_a_policy_may_trigger_itself_up_to_the_depth_limit(make_app, bank, script, for_each):
    bank.policy("Again", on="Frozen", trigger="Account.Freeze", for_each=for_each)
    reactions = make_app(domains=[bank]).dispatch("Account.Freeze").reactions
    assert [(each.depth, each.delivered) for each in reactions] == [(depth, depth <= 5) for depth in range(1, 7)]
    assert (reactions[-1].status, reactions[-1].reason) == ("refused", "reaction depth 5 reached")
    assert len(script.calls) == 6


def test_depth_is_stored_so_a_worker_keeps_to_the_limit(make_app, bank, script):
    bank.policy("Again", on="Frozen", trigger="Account.Freeze")
    app = make_app(domains=[bank], max_depth=2)
    app.publish("Frozen", {})
    app.drain()
    assert [(row.depth, row.reason) for row in ledger(app)] == [(1, None), (2, None), (3, "reaction depth 2 reached")]


def test_a_saga_passes_on_the_depth_of_its_event(make_shop, script):
    bank = domain_of(script, {"Order": ["placed"]})
    bank.policy("Reorders", on="Charged", trigger="Order")
    script.on("charge", lambda saga: saga.publish("Charged", {"id": saga.correlation_id + "+"}))
    shop = make_shop(domains=[bank], max_depth=3)
    shop.send("placed")
    assert (script.calls.count("Order"), ledger(shop.app)[-1].reason) == (3, "reaction depth 3 reached")


def test_a_policy_that_is_declared_after_its_app_was_made_reacts_too(make_app, bank):
    app = make_app(domains=[bank])
    bank.policy("Latecomer", on="Frozen", trigger="Review.Open")
    assert [(each.policy, each.delivered) for each in app.dispatch("Card.Freeze").reactions] == [("Latecomer", True)]


def test_a_for_each_that_would_copy_a_large_payload_too_often_is_refused(make_app, bank, reviews):
    bank.policy("Reviews", on="Frozen", trigger="Review.Open", for_each=lambda *_: [{}] * 300)
    (reaction,) = make_app(domains=[bank]).dispatch("Card.Freeze", {"scan": "x" * 2**20}).reactions
    assert (reaction.status, "256 MiB" in reaction.reason, reviews) == ("failed", True, [])
