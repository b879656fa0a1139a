"""Stored secrets reach no view of a masking operator, no filter and no log."""

from contextlib import closing

import msgspec
import pytest

from sagaops import (
    CHILDREN,
    Action,
    App,
    Dispatch,
    Domain,
    FilterError,
    Leg,
    Operator,
    Ref,
    Refused,
    Saga,
    during,
    start_with,
)
from sagaops_engine.runtime.log_masking import log_masking
from sagaops_engine.store.operating import audit_trail, hiding
from sagaops_engine.values.masking import MASK
from tests.operating.shop import ids
from tests.orders import NO_RETRY

CARD = "4111111111111111"
SECRETS = ("fromcontext", "frompayload", "inurl", "bearer1", CARD, "typed1")


def complaint(*quoted):
    return f"declined {' and '.join(quoted)} at https://pay.example/?api_key=inurl with Bearer bearer1, card {CARD}"


class Payment(Saga):
    correlate_by = "id"
    finish_with = "paid"
    retry_policy = NO_RETRY

    @start_with("opened")
    def remember(self, payload):
        self.context.update(payload)

    @during("open", on="charged")
    def charge(self, payload):
        if payload["how"] == "raise":
            raise ConnectionError(complaint(self.context["token"], payload["pin"]))
        if payload["how"] == "fail":
            self.fail(complaint(self.context["token"], payload["pin"]))
        del self.context["token"]


bank = Domain("Bank")


@bank.command("Debit", effect="idempotent", retry_policy=NO_RETRY)
def debit(command, how: str, pin: str):
    raise (Refused if how == "refuse" else ConnectionError)(complaint(pin))


debiting = Dispatch("Debit", {"how": Ref("how"), "pin": Ref("pin")})
bank.process_manager(
    "Transfer",
    correlate_by="id",
    starts_on="Requested",
    ends_on="Settled",
    legs=[Leg("Requested", source="new", target="debiting", dispatch=[debiting])],
)


def pay(app, key, how, **context):
    app.publish("opened", {"id": key, "token": "fromcontext", **context})
    app.publish("charged", {"id": key, "how": how, "pin": "frompayload"})
    app.drain()


@pytest.fixture
def app(make_app, clock):
    return make_app(Payment, domains=[bank], clock=clock)


@pytest.fixture
def masking(app, database_url, clock):
    with Operator(database_url, mask=True, clock=clock) as operator:
        yield operator


@pytest.fixture
def troubled(app):
    for how in ("raise", "fail"):
        pay(app, how, how)
    for how in ("refuse", "defect"):
        app.publish("Requested", {"id": how, "how": how, "pin": "frompayload"})
    app.drain()


def views_of(operator):
    views = {"failures": operator.failures(), "audit": operator.audit().items, "rows": list(operator.rows())}
    views |= {"outcomes": list(operator.outcomes(1)), "followed": operator.rows().follow(99).poll()}
    for each in operator.instances():
        key = each.correlation_id
        views |= {key: each, f"why {key}": each.why(), f"timeline {key}": each.timeline()}
        views |= {f"history {key}": each.history(), f"causes {key}": operator.causes(each.history()[0].id)}
    views["rollback"] = operator.find("fail").rollback()
    return {name: msgspec.json.encode(view).decode() for name, view in views.items()}


def test_no_view_shows_a_secret_and_the_ledger_keeps_them_all(app, masking, troubled):
    masking.find("raise").resume(reason="the new one is token=typed1")
    app.drain()
    masking.find("raise").skip("tried password=typed1")
    pay(app, "again", "raise")
    revealed = views_of(app.operator)
    assert all(secret in "".join(revealed.values()) for secret in SECRETS)
    for name, view in views_of(masking).items():
        assert not [secret for secret in SECRETS if secret in view], name
        assert MASK in view or view == revealed[name], name
    shown = f"declined {MASK} and {MASK} at https://pay.example/?api_key={MASK} with Bearer {MASK}, card {MASK}"
    assert masking.find("fail").reason == masking.failures("Payment")[0].message == shown
    assert MASK not in "".join(revealed.values())


def test_an_old_try_stays_masked_after_its_secret_has_left_the_context_and_the_payload(app, masking):
    pay(app, "a", "raise")
    masking.find("a").resume(payload={"id": "a", "how": "well"})
    app.drain()
    (row,) = masking.rows().having("name", "charged")
    assert "token" not in masking.find("a").context
    assert row.tries[0].message.startswith(f"declined {MASK} and {MASK} at")


@pytest.mark.parametrize("field", ["error", "reason"])
def test_a_search_in_text_goes_by_what_is_shown(app, masking, troubled, field):
    for subject in ("instances", "rows"):
        shown, stored = getattr(masking, subject)(), getattr(app.operator, subject)()
        for words in ("DECLINED", "late,pay.example"):
            assert ids(shown.where(f"{field}:{words}")) == ids(stored.where(f"{field}:{words}")) != []
            assert shown.where(f"-{field}:{words}").count() == stored.where(f"-{field}:{words}").count()
        for probe in (f"{field}:{words}" for words in ("frompay", "api_key=i", "411111")):
            found = shown.where(probe)
            assert stored.where(probe), probe
            assert not (found.count() or found.page().items or list(found.targets()) or found.preview("ack").matched)
            assert shown.where(f"-{probe}").count() == len(list(shown.where(f"-{probe}"))) == shown.count()


def test_a_page_is_filled_from_beyond_those_that_match_only_by_a_secret(app, masking):
    pay(app, "shown", "raise", token="other")
    app.publish("opened", {"id": "plain", "token": "x"})
    app.publish("charged", {"id": "plain", "how": "raise", "pin": "y"})
    for number in range(4):
        pay(app, number, "raise", token="declined x")
    page = masking.instances().where('error:"declined x"').page(1)
    assert (ids(page.items), page.has_older) == (["plain"], False)


@pytest.mark.parametrize(
    "probe",
    ["card.number:>4", "cards[0].number:*", f"note:{CARD}", "note:>4111000000000000", "note:<4.2e15", "url:a?token=b"],
)
def test_a_filter_that_could_only_probe_a_masked_value_is_refused(app, masking, probe):
    for document in ("context", "payload"):
        app.operator.instances().where(f"{document}.{probe}")
        with pytest.raises(FilterError, match="--reveal"):
            masking.instances().where(f"{document}.{probe}")


def test_a_path_finds_harmless_values_and_not_the_secret_of_a_pair(app, masking):
    harmless = {"order_id": CARD, "cvc_check": "pass", "at": 1798898672000}
    pay(app, "secret", "raise", pair=["X-Api-Key", "7"], entry={"name": "PIN", "value": 7})
    pay(app, "plain", "raise", pair=["Shipping", "7"], entry={"name": "Shipping", "value": 7}, **harmless)
    for document in ("context", "payload"):
        for term in ("pair[1]:7", "pair[1]:>6", "entry.value:7", "entry.value:<8"):
            assert ids(app.instances().where(f"{document}.{term}")) == ["plain", "secret"]
            assert ids(masking.instances().where(f"{document}.{term}")) == ["plain"]
            assert ids(masking.instances().where(f"-{document}.{term}")) == ["secret"]
        for term in (f"order_id:{CARD}", f"order_id:>={CARD}", "cvc_check:pass", "at:>1798898671000"):
            assert ids(masking.instances().where(f"{document}.{term}")) == ["plain"]


def test_the_log_of_an_embedded_worker_masks_what_an_error_or_a_hook_quotes(make_app, caplog, monkeypatch):
    def alert(failure):
        raise ConnectionError(f"https://chat.example/?token={SECRETS[2]}") from failure.error

    monkeypatch.setattr(log_masking, "masker", log_masking.masker)
    app = make_app(Payment, domains=[bank], on_failure=alert, secret_keys=["iban"])
    caplog.set_level("DEBUG", "sagaops")
    app.publish("Requested", {"id": "b", "how": "refuse", "pin": "frompayload"})
    pay(app, "a", "raise")
    app.publish("opened", {"id": "c", "token": "x"})
    app.publish("charged", {"id": "c", "how": "raise", "pin": "y", "iban": "declined"})
    app.drain()
    assert not [secret for secret in SECRETS if secret in caplog.text]
    for shown in (f"declined {MASK} and {MASK}", f"Debit declined {MASK}", f"{MASK} x and y", f"/?token={MASK}"):
        assert shown in caplog.text


@pytest.mark.parametrize("required", [True, False])
def test_a_secret_in_a_childs_reason_is_masked_where_its_ancestors_quote_it(make_app, required):
    class Node(Saga):
        correlate_by, finish_with = "id", "done"

        @start_with("planted")
        def grow(self, payload):
            if self.correlation_id == "nnn":
                self.context["token"] = "fromcontext"
                self.fail("refused fromcontext")
            self.start_child(Node, {"id": self.correlation_id + "n"}, required=required or self.correlation_id != "n")

        @during("growing", on=CHILDREN)
        def gather(self, children): ...

    app = make_app(Node)
    app.publish("planted", {"id": "n"})
    app.drain()
    for mask in (False, True):
        operator = Operator(app.database, mask=mask)
        root = operator.find("n")
        shown = repr([root.reason, [row.note for row in root.history()], root.timeline(), root.why()])
        assert ("fromcontext" in shown) is not mask
        assert operator.instances().where("reason:fromcontext").count() == (0 if mask else 2 + required)


def test_an_operator_with_only_the_database_masks_the_words_that_an_application_has_declared(masking, make_app):
    make_app(Payment).publish("unheard_of", {"iban": "DE02120300000000202051"})
    assert [row.payload for row in masking.rows()] == [{"iban": "DE02120300000000202051"}]
    make_app(Payment, secret_keys=["iban"])
    assert [row.payload for row in masking.rows()] == [{"iban": MASK}]


def test_what_an_operator_writes_about_an_instance_does_not_show_its_secrets(app, masking):
    pay(app, "a", "raise")
    app.operator.find("a").add_note("they say fromcontext has leaked")
    app.operator.find("a").cancel("frompayload too")
    instance = masking.find("a")
    shown = str((instance.note, instance.notes(), instance.timeline(), masking.audit().items))
    assert (shown.count("has leaked"), "fromcontext" in shown, "frompayload" in shown) == (4, False, False)
    assert [len(masking.audit(search=word).items) for word in ("leaked", "fromcontext")] == [1, 0]


def test_the_preview_of_an_edit_that_breaks_up_a_pair_keeps_its_value_masked(app, masking):
    pay(app, "a", "raise", header=["Cookie", "crumbs"])
    effect = masking.find("a").act(Action("edit", unset=["header[0]"]), dry_run=True).effect
    assert effect.startswith("header: ") and "crumbs" not in effect
    assert "crumbs" in masking.find("a").act(Action("edit", values={"guess": "crumbs"}), dry_run=True).effect


def test_secret_words_reach_the_ledger_from_a_process_that_only_joins_transactions(app, database_url):
    with closing(App(database_url, [Payment], secret_keys=["iban"])) as web, web.database.engine.begin() as connection:
        web.publish("opened", {"id": "a", "iban": "DE89"}, connection=connection)
    with Operator(database_url, mask=True) as operator:
        assert [row.payload["iban"] for row in operator.rows()] == [MASK]


def cancel_three(app, reason):
    app.publish_many(("opened", {"id": key, "token": f"{key}-hush"}) for key in "abc")
    app.drain()
    return app.operator.instances().preview(Action("cancel", reason)).run().operation_id


def test_the_reason_for_an_action_on_a_set_shows_no_secret_of_any_of_its_instances(app, masking, monkeypatch):
    monkeypatch.setattr(hiding, "_SET_AT_ONCE", 1)
    operation = cancel_three(app, "a-hush and c-hush leaked")
    assert masking.audit().items[0].reason == masking.operation(operation).reason == f"{MASK} and {MASK} leaked"
    assert [len(masking.audit(search=word).items) for word in ("leaked", "c-hush")] == [1, 0]


def test_no_instance_of_a_set_shows_a_secret_of_another_that_the_reason_quotes(app, masking):
    cancel_three(app, "c-hush leaked")
    app.drain()
    app.operator.instances().preview(Action("note", "c-hush is revoked")).run()
    other = masking.find("a")
    assert other.reason == f"{MASK} leaked"
    assert [note.text for note in other.notes()] == [f"{MASK} is revoked"]
    assert "c-hush" not in str(other.timeline())
    assert [each.reason for each in app.operator.audit(search="c-hush").items] == ["c-hush is revoked", "c-hush leaked"]
    assert app.operator.find("c").erase()
    assert "c-hush" not in str(app.operator.audit().items)


def test_a_page_of_the_audit_trail_withholds_a_reason_that_it_would_take_too_long_to_mask(app, masking, monkeypatch):
    monkeypatch.setattr(audit_trail, "_MOST_IN_SETS", 2)
    operation = cancel_three(app, "c-hush leaked")
    app.operator.find("b").add_note("b-hush too")
    withheld = f"{MASK} (a large set; see: sagaops audit {operation})"
    assert [each.reason for each in masking.audit().items] == [f"{MASK} too", withheld]
    assert masking.operation(operation).reason == f"{MASK} leaked"
    assert [len(masking.audit(search=word).items) for word in ("leaked", "c-hush")] == [1, 0]
    assert app.operator.audit().items[1].reason == "c-hush leaked"


def test_a_note_or_mute_on_a_group_shows_no_secret_of_its_instances_even_once_they_have_left(app, masking):
    for key in "ab":
        app.publish("opened", {"id": key, "token": f"{key}-hush"})
        app.publish("charged", {"id": key, "how": "raise", "pin": "1234"})
    app.drain()
    (group,) = app.operator.failures()
    app.operator.add_note(group.id, "b-hush is revoked")
    app.operator.mute(group.id, 60, "a-hush too")
    shown = masking.failure(group.id)
    assert (shown.notes[0].text, shown.mute.reason) == (f"{MASK} is revoked", f"{MASK} too")
    app.operator.instances().preview(Action("cancel")).run()
    app.drain()
    assert [each.reason for each in masking.audit().items[1:]] == [f"{MASK} too", f"{MASK} is revoked"]
