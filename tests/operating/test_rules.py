"""Workers, `why`, `status`, the filters and `check` go by the same rules, and so give one answer."""

import pytest

from sagaops import Action, Saga, check, compensation, during, start_with
from tests.operating.shop import send
from tests.operating.transfers import request_transfer, transfers

WITHOUT_REFUND = ("Debit", "Credit", "Apologise")


def test_the_commands_of_a_refused_leg_come_after_the_rollback(make_app, world):
    world.refusing.add("credit")
    world.down |= {"refund", "apologise"}
    app = make_app(domains=[transfers(world)])

    def answers():
        transfer = app.operator.find("t")
        listed = app.instances().having("is", "rolling_back").count()
        return (
            transfer.rolling_back,
            "rolling back" in str(transfer.why()),
            listed,
            app.operator.overview().rolling_back,
        )

    transfer = request_transfer(app)
    assert answers() == (True, True, 1, 1)
    world.down.remove("refund")
    transfer.resume()
    app.drain()
    assert answers() == (False, False, 0, 0)
    assert "suspended in reversed" in transfer.why().headline and "its REFUSED leg" in transfer.cancel().reason


def test_compensations_that_are_renamed_into_one_are_previewed_as_one(app, make_app):
    class Order(Saga):
        correlate_by, finish_with = "id", "completed"
        renamed = {"release": "refund"}

        @start_with("placed", compensate="refund")
        def charge(self, payload): ...

        @during("awaiting_packing", on="packed")
        def pack(self, payload): ...

        @compensation
        def refund(self): ...

    send(app, 1, "placed", "paid")
    order = make_app(Order).operator.find(1)
    assert order.act(Action("cancel"), dry_run=True).effect == "It runs refund, and ends as cancelled."
    assert "A rollback would run refund." in str(order.why())


@pytest.mark.parametrize("undo", ["Refund", None], ids=["its leg still names it", "its leg has dropped it"])
def test_an_undo_whose_command_a_deploy_removed_is_stranded_and_runs_once_it_is_back(make_app, world, undo):
    world.refusing.add("credit")
    request_transfer(make_app(domains=[transfers(world)]), ["Requested"])
    without = make_app(domains=[transfers(world, undo=undo, commands=WITHOUT_REFUND)])
    for events, state in [((), "debited"), (["Cleared"], "compensating")]:
        transfer = request_transfer(without, events)
        assert (transfer.state, transfer.stranded) == (state, "the command Bank::Refund")
        assert without.operator.overview().stranded == without.instances().stranded().count() == 1
        assert "stranded: the current code of Transfer lacks the command Bank::Refund" in str(transfer.why())
        assert any("owing the command 'Bank::Refund'" in finding.message for finding in check(without, live=True))
    restored = make_app(domains=[transfers(world, undo=undo)])
    restored.drain()
    assert (world.called(None), transfer.refresh().state) == (["debit", "refund", "apologise"], "reversed")


def test_a_leg_whose_ref_finds_nothing_unwinds_as_a_defect(make_app, world):
    app = make_app(domains=[transfers(world)])
    transfer = request_transfer(app, payload=())
    (credit,) = app.operator.rows().having("name", "Bank::Credit")
    assert (world.called(None), transfer.state, transfer.suspended) == (
        ["debit", "refund", "apologise"],
        "reversed",
        False,
    )
    assert (credit.status, credit.attention) == ("failed", "defect") and "needs 'payee'" in credit.reason
    assert [move.target for move in transfer.path()] == ["new", "debited", "crediting", "compensating", "reversed"]


def test_a_preview_warns_of_a_path_that_nothing_has(app):
    for customer in (7, 8):
        send(app, customer, "placed", customer_id=customer)
    misspelt = app.instances().where("-context.custmer_id:7").preview("cancel")
    ((warning, count),) = misspelt.warnings
    assert "No instance" in warning and "context.custmer_id" in warning and count == 2
    assert app.instances().where("-context.customer_id:7").preview("cancel").warnings == []
    assert "No row" in app.operator.rows().where("payload.custmer_id:7").preview("skip").warnings[0][0]


def test_an_undo_is_marked_in_the_reaction_log_its_timeline_and_its_failure_group(make_app, world):
    world.refusing.add("credit")
    world.down.add("refund")
    app = make_app(domains=[transfers(world)])
    transfer = request_transfer(app)
    reactions = app.operator.rows().where("is:reaction")
    assert [row.title for row in reactions] == ["undo: Bank::Refund", "Bank::Credit", "Bank::Debit"]
    assert "undo: Bank::Refund was queued" in [moment.text for moment in transfer.timeline()]
    assert [group.title for group in app.operator.failures()] == ["undo: Bank::Refund"]
