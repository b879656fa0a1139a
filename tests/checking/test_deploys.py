import pytest

from sagaops import Dispatch, Domain, Leg, RetryPolicy, Saga, check, compensation, during, start_with


def order(states=("paying", "packing", "shipping"), undo="refund", expires_to="expired", renamed=None):
    def break_down(self):
        raise RuntimeError("the gateway is away")

    def step():
        def run(self, payload):
            if payload.get("fail"):
                self.fail()

        return run

    members = {"correlate_by": "id", "finish_with": ("done", expires_to), "renamed": renamed or {}}
    members[undo] = compensation(retry_policy=RetryPolicy(max_attempts=1))(break_down)
    members["begin"] = start_with("placed", compensate=undo)(step())
    for state in states:
        members[state] = during(state, on=state[:3], timeout=3600, on_timeout=expires_to)(step())
    return type("Order", (Saga,), members)


@pytest.fixture
def deploying(make_app):
    """Two orders are paying, one is packing, one is stuck in its rollback and one is done."""
    old = make_app(order())
    old.publish_many(("placed", {"id": number}) for number in range(5))
    old.publish_many([("pay", {"id": 2}), ("pay", {"id": 3, "fail": True}), ("shi", {"id": 0})])
    old.publish_many((event, {"id": 4}) for event in ("pay", "pac", "shi"))
    old.drain()

    def findings(*sagas, **options):
        return [(str(each.severity), each.key, each.count) for each in check(make_app(*sagas), live=True, **options)]

    return findings


def test_what_is_gone_is_counted_unless_it_was_renamed(deploying):
    assert deploying(order()) == []
    changes = {"states": ("payment", "packing", "shipping"), "undo": "repay", "expires_to": "lapsed"}
    assert sorted(deploying(order(**changes))) == [
        ("error", "gone-compensation:Order.refund", 4),
        ("error", "gone-state:Order.expired", 3),
        ("error", "gone-state:Order.paying", 2),
    ]
    assert deploying(order(**changes, renamed={"paying": "payment", "refund": "repay", "expired": "lapsed"})) == []
    assert deploying(order(("paying", "packing"))) == [("error", "gone-event:Order.shi", 1)]
    assert deploying() == [("error", "gone-declaration:Order", 4)]
    assert deploying(allow={"gone-declaration:Order": "another service runs it"}) == []
    assert deploying(order(), allow={"gone-state:Order.a": "old"}) == [
        ("warning", "stale-allow:gone-state:Order.a", None)
    ]


def test_a_changed_order_is_an_error_only_if_it_sends_an_instance_back(deploying):
    assert deploying(order(("paying", "shipping", "packing"))) == [("warning", "changed-chain:Order", 3)]
    assert deploying(order(("packing", "paying", "shipping"))) == [("error", "changed-chain:Order", 3)]
    assert deploying(order(("checking", "paying", "packing", "shipping"))) == []


def test_an_undo_that_a_process_manager_owes_must_still_exist(make_app):
    def shop(undo):
        domain = Domain("Shop", external=["Asked", "Closed"])
        for name in ("Take", undo):
            domain.command(name, effect="local")(lambda command, id: None)
        legs = [Leg("Asked", source="a", target="b", dispatch=[Dispatch("Take", undo=Dispatch(undo))])]
        domain.process_manager("Sale", correlate_by="id", starts_on="Asked", ends_on="Closed", legs=legs)
        return domain

    old = make_app(domains=[shop("Return")])
    old.publish("Asked", {"id": 1})
    old.drain()
    assert check(old, live=True) == []
    (finding,) = check(make_app(domains=[shop("GiveBack")]), live=True)
    assert finding.message.startswith("Sale has 1 instance owing the command 'Shop::Return', which this code lacks.")


def test_instances_that_wait_in_what_has_become_an_end_state_are_reported(deploying):
    for changes in ({"expires_to": "packing"}, {"renamed": {"packing": "done"}}):
        assert ("error", "changed-to-end:Order.packing", 1) in deploying(order(("paying", "shipping"), **changes))
