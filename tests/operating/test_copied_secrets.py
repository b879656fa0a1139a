"""A secret stays masked in the arguments, events and contexts into which it is copied, whatever its key is there."""

import msgspec
import pytest

from sagaops import CHILDREN, REFUSED, Dispatch, Domain, Leg, Operator, Ref, Refused, Saga, during, on_entry, start_with
from sagaops_engine.operating import conflict_of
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


@pytest.fixture
def app(make_app):
    app = make_app(Receipt, Login, Relay, Gatherer, Fetcher, domains=[bank])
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
