"""A secret stays masked in the arguments, events and contexts into which it is copied, whatever its key is there."""

import msgspec
import pytest

from sagaops import (
    CHILDREN,
    REFUSED,
    Alias,
    Dispatch,
    Domain,
    Leg,
    Operator,
    Ref,
    Refused,
    Saga,
    during,
    on_entry,
    start_with,
)
from sagaops_engine.operating import Action, conflict_of
from sagaops_engine.values.masking import MASK
from tests.orders import NO_RETRY

SECRET = "hunter2hunter2"

bank = Domain("Bank")


@bank.command("Hold", effect="idempotent", emits=["Held"])
def hold(command, code: str, digits: int, amount: int):
    command.emit("Held", {"id": "a", "code": code})


@bank.command("Release", effect="idempotent")
def release(command, code: str): ...


@bank.command("Capture", effect="idempotent")
def capture(command, code: str):
    raise Refused(f"{code} has expired")


@bank.command("Notify", effect="idempotent")
def notify(command, text: str): ...


code = {"code": Ref("password")}
holding = Dispatch("Hold", {**code, "digits": Ref("pin"), "amount": Ref("amount")}, undo=Dispatch("Release", code))
bank.process_manager(
    "Transfer",
    correlate_by="id",
    starts_on="Requested",
    finish_with="reversed",
    legs=[
        Leg("Requested", source="new", target="holding", dispatch=[holding]),
        Leg("Held", source="holding", target="capturing", dispatch=[Dispatch("Capture", code)]),
        Leg(REFUSED, source="capturing", target="reversed", dispatch=[Dispatch("Notify", {"text": Ref("reason")})]),
    ],
)


class Receipt(Saga):
    correlate_by, finish_with, retry_policy = "id", "sent", NO_RETRY

    @start_with("Held")
    def send(self, payload):
        raise ValueError(f"cannot print {payload['code']}")


class Login(Saga):
    correlate_by, finish_with = "id", "in"

    @start_with("asked")
    def ask(self, payload):
        self.context["session"] = payload["token"]
        self.publish("Held", {"id": "b", "code": payload["token"], "link": f"https://example.com/{payload['token']}"})

    @during("asking", on="answered")
    def answer(self, payload): ...


class Relay(Saga):
    """Keeps what it is given, and passes it on in later steps."""

    correlate_by, finish_with = "id", "relayed"

    @start_with("given")
    def keep(self, payload):
        self.context.update(
            kept=payload.get("code") or payload["credentials"]["key"], owner=payload["id"], hops=payload["hops"]
        )

    @on_entry("planning")
    def plan(self):
        self.schedule("due", {"note": self.context.pop("kept")}, after=0)

    @during("waiting", on="due")
    def pass_on(self, payload):
        self.context["moved"], hops = payload["note"], self.context["hops"]
        if not hops:
            self.fail(f"nobody takes {payload['note']}")
        self.start_child(Relay, {"id": f"hop {hops}", "code": payload["note"], "hops": hops - 1}, required=False)


class Gatherer(Saga):
    correlate_by, finish_with = "id", "gathered"

    @start_with("authorized")
    def keep(self, payload):
        self.context.update(payload["authorization"], greeting="Dear customer... welcome", kind="customer")
        self.start_child(Fetcher, {"id": "fetcher"})

    @during("gathering", on=CHILDREN)
    def gather(self, children):
        self.context["got"] = children[0].context["token"]


class Fetcher(Saga):
    correlate_by, finish_with = "id", "fetched"

    @start_with("wanted")
    def fetch(self, payload):
        self.context["token"] = SECRET


class Checkout(Saga):
    """Gets its secrets by itself, as from a provider's API."""

    correlate_by, finish_with = "id", "paid"

    @start_with("opened")
    def open(self, payload):
        self.context["opened"] = True

    @on_entry("signing_in")
    def sign_in(self):
        self.context.update(token=SECRET, current=SECRET, pin=4821, iban="DE021203", account="DE021203")

    @on_entry("paying")
    def ask(self):
        self.alias("session", self.context["current"])
        self.alias("digits", self.context["pin"])
        self.alias("basket", "basket-4821")
        self.publish(
            "given",
            {"id": "onward", "code": "plain", "hops": 1},
            headers={"x-session": f"id={SECRET}", "x-app": "shop"},
        )

    @during("paying", on="seen", correlate_by=Alias("session", "ref"), repeats=True)
    def see(self, payload):
        self.context["seen"] = payload["ref"]

    @during("paying", on="confirmed", correlate_by=Alias("digits", "ref"))
    def confirm(self, payload): ...


class Broadcast(Saga):
    correlate_by, finish_with = "id", "heard"

    @start_with("announced")
    def announce(self, payload):
        self.context["link"] = f"https://example.com/{payload['token']}"
        for number in range(payload["devices"]):
            self.publish("pushed", {"device_token": f"device-{number}"})
        self.publish("seen", {"ref": f"for-{payload['token']}"})
        if hasattr(self, "deps"):
            self.deps[0].dispatch("Bank::Release", {"code": payload["token"]}, headers={"x-session": payload["token"]})

    @during("listening", on="replied")
    def listen(self, payload): ...


@pytest.fixture
def app(make_app):
    app = make_app(Receipt, Login, Relay, Gatherer, Fetcher, Checkout, Broadcast, domains=[bank])
    app.publish("Requested", {"id": "a", "password": SECRET, "pin": 4821, "cvc": "250", "amount": 250})
    app.drain()
    return app


@pytest.fixture
def masking(app, database_url):
    with Operator(database_url, mask=True) as operator:
        yield operator


def all_views(operator):
    rows = list(operator.rows())
    views = [rows, operator.audit().items, operator.failures(), operator.rows().follow(99).poll()]
    views += [(operator.row(row.id), operator.causes(row.id)) for row in rows]
    views += [(each, each.history(), each.why(), each.timeline(), each.rollback()) for each in operator.instances()]
    return msgspec.json.encode(views).decode()


def test_no_view_shows_it_in_arguments_undos_emitted_events_or_their_errors(app, masking):
    assert SECRET not in all_views(masking)
    shown = {row.name: row.payload for row in masking.find("a", "Transfer").history()}
    assert shown["Bank::Hold"] == {"code": MASK, "digits": MASK, "amount": 250}
    assert (shown["Bank::Release"], shown["Bank::Notify"]) == ({"code": MASK}, {"text": f"{MASK} has expired"})
    assert masking.find("a", "Receipt").error == f"ValueError: cannot print {MASK}"
    assert app.operator.rows().having("name", "Bank::Release").page().items[0].payload == {"code": SECRET}


def test_nor_in_what_a_step_publishes_or_in_how_that_conflicts(app, masking):
    for login, token in (("first", "token-one"), ("second", "token-two")):
        app.publish("asked", {"id": login, "token": token})
        app.drain()
    first, conflict = masking.find("b", "Receipt").history()
    assert first.payload == {"id": "b", "code": MASK, "link": f"https://example.com/{MASK}"}
    assert conflict_of(conflict).differs_under_mask
    assert "token-" not in all_views(masking) + repr(conflict_of(conflict))


@pytest.mark.parametrize("right, wrong", [(f"code:{SECRET}", "code:guess"), ("digits:>4000", "digits:>5000")])
@pytest.mark.parametrize("sign", ["", "-"])
@pytest.mark.parametrize("subject", ["rows", "instances"])
def test_a_filter_cannot_tell_a_right_guess_from_a_wrong_one(app, masking, subject, sign, right, wrong):
    def found(operator, guess):
        matches = getattr(operator, subject)().where(f"{sign}payload.{guess}")
        return [each.cursor for each in matches], matches.count()

    assert found(masking, right) == found(masking, wrong) == found(app.operator, wrong) != found(app.operator, right)


@pytest.mark.parametrize("subject", ["rows", "instances"])
def test_a_filter_on_what_is_shown_finds_the_same_as_without_masking(app, masking, subject):
    for text in ("payload.amount:250", "-payload.amount:250", "payload.code:*", "payload.id:a", "-payload.id:a,null"):
        masked, revealed = (getattr(each, subject)().where(text) for each in (masking, app.operator))
        assert [each.cursor for each in masked] == [each.cursor for each in revealed], text


def test_the_log_masks_it_where_a_consumers_error_quotes_it(app, caplog):
    app.publish("asked", {"id": "first", "token": SECRET})
    app.drain()
    assert f"ValueError: cannot print {MASK}" in caplog.text and SECRET not in caplog.text


@pytest.fixture
def relayed(app):
    app.publish("given", {"id": "first", "credentials": {"user": "first", "key": SECRET}, "hops": 3})
    app.drain()


def test_it_stays_masked_through_contexts_schedules_and_children(app, masking, relayed):
    assert masking.find("first").context == {"owner": "first", "hops": 3, "moved": MASK}
    last = masking.find("hop 1")
    assert last.add_note(f"tried {SECRET}")
    assert (last.reason, last.context["moved"]) == (f"nobody takes {MASK}", MASK)
    assert SECRET not in all_views(masking)


@pytest.mark.parametrize("text", ["context.moved:{}", "-context.moved:{}", "reason:{}"])
def test_a_filter_cannot_find_it_in_a_context_or_a_reason(app, masking, relayed, text):
    def found(operator, guess):
        return [each.correlation_id for each in operator.instances().where(text.format(guess))]

    assert found(masking, SECRET) == found(app.operator, "wrong") != found(app.operator, SECRET)
    assert masking.instances().where("context.hops:>0").count() == 3


def test_an_edit_shows_it_neither_in_its_preview_nor_in_the_history(app, masking):
    app.publish("asked", {"id": "open", "token": SECRET})
    app.drain()
    result = masking.find("open").edit({"session": "new"})
    assert result and SECRET not in repr(result) + all_views(masking)


def test_it_stays_masked_once_the_instance_that_it_came_from_has_been_pruned(app, masking):
    assert app.prune(older_than=0) and not masking.instances("Transfer")
    assert masking.find("a").history()[0].payload["code"] == MASK and SECRET not in all_views(masking)


def test_only_what_could_be_the_secret_is_followed_out_of_an_object_and_a_childs_context(app, masking):
    harmless = {"status": "partially_captured", "currency": "USD", "amount": 250, "id": "auth_1234567890"}
    secret = {"code": "customer-9f8e7d6c", "pin": "4821"}
    app.publish("authorized", {"id": "g", "authorization": harmless | secret})
    app.drain()
    own = {"greeting": "Dear customer... welcome", "kind": "customer"}
    assert masking.find("g").context == harmless | own | dict.fromkeys(("code", "pin", "got"), MASK)
    assert masking.instances().where("context.currency:USD").count() == 1


@pytest.fixture
def checkout(app, masking):
    app.publish("seen", {"ref": SECRET}, event_id="before the alias")
    app.drain()
    app.publish("opened", {"id": "c"})
    app.drain()
    return masking.find("c")


def test_a_secret_that_a_step_has_fetched_is_followed_within_the_context(checkout):
    assert (checkout.context["current"], checkout.context["account"]) == (MASK, "DE021203")


def test_so_is_one_whose_word_only_this_process_was_given(app, masking, database_url):
    app.note_copies_of(["iban"])
    app.publish("opened", {"id": "c"})
    app.drain()
    with Operator(database_url, note_copies_of=["iban"]) as revealing:
        assert revealing.find("c").edit({"iban": "DE998877", "other": "DE998877"})
    assert [masking.find("c").context[key] for key in ("account", "other")] == [MASK, MASK]


def test_it_is_followed_into_headers_and_all_rows_that_inherit_them(app, masking, checkout):
    for operator, value in ((masking, MASK), (app.operator, SECRET)):
        inherited = [row.headers for id in ("onward", "hop 1") for row in operator.find(id).history()]
        assert len(inherited) > 4 and all(each == {"x-session": f"id={value}", "x-app": "shop"} for each in inherited)
    assert SECRET not in all_views(masking)


def test_and_into_aliases_and_the_events_that_come_by_them(app, masking, checkout):
    app.publish("seen", {"ref": SECRET}, event_id="after the alias")
    assert SECRET not in all_views(masking)
    app.publish("confirmed", {"ref": 4821})
    app.drain()
    by_alias = [(row.alias.value, row.payload) for row in masking.find("c").history() if row.alias]
    assert by_alias == [(MASK, {"ref": MASK})] * 3
    for subject in ("instances", "rows"):
        for text in (f"alias:{SECRET}", "alias:4821", f"payload.ref:{SECRET}"):
            assert getattr(app.operator, subject)().where(text) and not getattr(masking, subject)().where(text)
    assert masking.instances().where("alias:basket-4821").count() == 1


@pytest.mark.parametrize("values", [{"again": SECRET}, {"login.password": "fresh-one", "again": "fresh-one"}])
def test_and_through_an_edit_even_by_an_operator_who_does_not_mask(app, masking, values):
    app.publish("asked", {"id": "open", "token": SECRET})
    app.drain()
    assert app.operator.find("open").edit({"session": "none", "login": {}})
    assert app.operator.find("open").edit(values)
    assert masking.find("open").context["again"] == MASK and values["again"] not in all_views(masking)


def test_a_preview_hides_a_secret_that_is_typed_twice_but_confirms_no_guess(app, masking, checkout):
    def previewed(action):
        preview = masking.preview(action, [checkout if action.name == "edit" else masking.find("a", "Receipt")])
        return f"{preview.command} {preview.effects}"

    twice = {"password": "fresh-one", "again": "fresh-one"}
    assert "fresh-one" not in previewed(Action("edit", values=twice)) + previewed(Action("resume", payload=twice))
    right, wrong = (previewed(Action("edit", values={"guess": each})) for each in (SECRET, "wrong"))
    assert right.replace(SECRET, "wrong") == wrong


def test_and_into_a_payload_that_replaces_a_failed_one(app, masking):
    for login, token in (("first", "token-one"), ("second", "token-two")):
        app.publish("asked", {"id": login, "token": token})
        app.drain()
    receipt = masking.find("b", "Receipt")
    assert masking.preview(Action("resume", payload_of=receipt.history()[1].id), [receipt]).run()
    app.drain()
    assert app.operator.find("b", "Receipt").error.endswith("token-two") and "token-" not in all_views(masking)


def test_many_other_secrets_do_not_unmask_one_inside_a_string_nor_does_an_edit(app, masking):
    app.publish("announced", {"id": "all", "token": SECRET, "devices": 150})
    app.drain()
    assert masking.find("all").edit({"tokens": [f"spare-{number}" for number in range(150)]})
    assert masking.find("all").context["link"] == f"https://example.com/{MASK}"


def test_an_event_that_waits_for_an_alias_neither_shows_it_nor_is_found_by_it(app, masking):
    app.publish("announced", {"id": "all", "token": SECRET, "devices": 0})
    app.drain()
    assert app.operator.rows().where(f"alias:for-{SECRET}") and not masking.rows().where(f"alias:for-{SECRET}")
    assert SECRET not in all_views(masking)


def test_it_is_followed_into_a_command_that_a_step_dispatches(make_app, database_url):
    apps = [None]
    apps[0] = app = make_app(Broadcast, domains=[bank], deps=apps)
    app.publish("announced", {"id": "all", "token": SECRET, "devices": 0})
    app.drain()
    with Operator(database_url, mask=True) as masking:
        (row,) = masking.rows().having("name", "Bank::Release")
    assert (row.payload, row.headers) == ({"code": MASK}, {"x-session": MASK})


@pytest.mark.parametrize("by_hand", [False, True])
def test_and_where_an_outside_event_repeats_its_own_secret(make_app, database_url, by_hand):
    app = make_app(Login, Receipt, secret_keys=["iban"])
    app.migrate()
    payload = {"id": "4821", "pin": "4821", "token": SECRET, "link": f"https://example.com/{SECRET}"}
    payload |= {"iban": "DE021203", "account": "DE021203", "caller": "key-of-the-caller", "plan": "gold"}
    headers = {"x-api-key": "key-of-the-caller", "x-session": SECRET}
    sent = (app.operator if by_hand else app).publish("asked", payload, headers=headers)
    with Operator(database_url, mask=True) as masking:
        (row,) = masking.rows()
        assert {key for key, value in row.payload.items() if MASK not in value} == {"id", "plan"}
        assert row.headers == {"x-api-key": MASK, "x-session": MASK}
        assert app.operator.rows().where(f"payload.account:{payload['iban']}")
        assert not masking.rows().where(f"payload.account:{payload['iban']}")
        assert SECRET not in str(masking.publish("asked", payload, headers=headers, dry_run=True).command_line)
    assert sent and app.operator.row(row.id).payload == payload


def test_or_a_command_that_is_dispatched_from_outside(app, masking):
    app.dispatch("Bank::Notify", {"text": f"Sign in with {SECRET}"}, headers={"x-api-key": SECRET})
    assert {"text": f"Sign in with {MASK}"} in [row.payload for row in masking.rows().having("name", "Bank::Notify")]


@pytest.mark.parametrize(
    ("harmless", "telling"),
    [
        ({"name": "colour", "value": "red"}, {"name": "Authorization", "value": SECRET}),
        (["colour", "red"], ["Authorization", SECRET]),
        ({"card": {}, "number": "seven"}, {"card": {"number": SECRET}}),
        ({"login": {}}, {"login": {"password": SECRET}}),
    ],
)
def test_a_secret_that_a_step_fetches_is_traced_though_like_contexts_had_none(make_app, masking, harmless, telling):
    class Fetch(Saga):
        correlate_by, finish_with = "id", "done"

        @start_with("fetch")
        def fetch(self, payload):
            self.context.update(fetched=telling if payload["id"] == "last" else harmless, copy=SECRET)

    app = make_app(Fetch)
    for id in ("first", "second", "last"):
        app.publish("fetch", {"id": id})
        app.drain()
    assert [masking.find(id).context["copy"] for id in ("second", "last")] == [SECRET, MASK]
