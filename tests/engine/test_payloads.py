"""A value survives the ledger exactly, or is refused with its path."""

from __future__ import annotations

import itertools
import json
from collections import deque
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from ipaddress import IPv4Address
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from uuid import UUID
from zoneinfo import ZoneInfo

import pydantic
import pytest
from hypothesis import HealthCheck, example, given, settings, strategies as st

from sagaops import (
    REFUSED,
    Dispatch,
    InputError,
    Leg,
    MissingCorrelationError,
    Saga,
    UnstorableError,
    during,
    start_with,
)
from sagaops_engine.values import documents
from sagaops_engine.values.text import MASK
from tests.engine.shop import domain_of, listener
from tests.support import running, wait_until

if TYPE_CHECKING:
    from fractions import Fraction

MIB = 2**20
RICH = {"at": datetime(2030, 1, 2, 3, 4, 5, 6, UTC), "key": UUID(int=7), "price": Decimal("19.90")}
RICH_AS_TEXT = {"at": "2030-01-02T03:04:05.000006+00:00", "key": str(UUID(int=7)), "price": "19.90"}

texts = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"))
scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | texts
values = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(texts, inner), max_leaves=12)


class Keeper(Saga):
    correlate_by, finish_with = "id", "done"

    @start_with("given")
    def keep(self, payload):
        self.context["first"] = payload["value"]
        self.publish("passed", payload)

    @during("keeping", on="passed")
    def compare(self, payload):
        self.context["second"] = payload["value"]


def nested(levels):
    value = {}
    for _ in range(levels - 1):
        value = {"in": value}
    return value


def test_any_json_value_comes_back_exactly(drive):
    keeper, ids = drive(Keeper), itertools.count()

    @settings(max_examples=15, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
    @given(st.lists(values, min_size=4, max_size=8))
    @example([2**63 + 1, -(10**400), -0.0, 1.0, 1e22, 5e-324, "\\u0000", "\U0001f600\uffff", {"b": 1, "a": 2, "": 3}])
    def check(value):
        keeper.publish("given", id=(id := next(ids)), value=value)
        wait_until(lambda: (found := keeper.find(id)) and found.state == "done")
        assert json.dumps(keeper.find(id).context) == json.dumps({"first": value, "second": value})
        assert json.dumps(keeper.row("given", id).payload["value"]) == json.dumps(value)

    with running(keeper.app.worker()):
        check()


def test_a_value_that_would_change_is_refused_with_its_path(shop):
    loop = []
    loop.append(loop)
    unstorable = [float("nan"), float("inf"), b"x", (1, 2), {1}, {1: "a"}, "a\0", "\ud800", {"\0": 1}, object(), loop]
    for value in unstorable:
        with pytest.raises(UnstorableError, match=r"payload\.lines\[1\]\.odd"):
            shop.publish("placed", lines=[{}, {"odd": value}])
    for payload in (None, [1], "text"):
        with pytest.raises(UnstorableError, match="must be a JSON object"):
            shop.app.publish("placed", payload)
    assert shop.find() is None


def test_an_unstorable_context_fails_its_step_at_once_and_spares_the_others(make_shop, script):
    shop = make_shop(retries=None)
    script.on("charge", lambda saga: saga.context.update(total=[float(saga.correlation_id)]))
    shop.publish("placed", id="nan")
    shop.send("placed", id="1.5")
    assert "context.total[0]" in shop.row("placed", "nan").error
    assert (shop.suspended(), shop.find("1.5").context) == (["nan"], {"total": [1.5]})


def test_the_next_step_sees_what_it_would_see_after_a_restart(shop, script):
    seen = []

    def remember(saga):
        saga.context.update(RICH)
        saga.scratch = 1

    script.on("charge", remember)
    script.on("reserve", lambda saga: seen.append((saga.context, hasattr(saga, "scratch"))))
    shop.send("placed", "paid")
    assert seen == [(RICH, False)]


def test_a_payload_is_copied_when_a_step_publishes_it(make_shop, script):
    def publish(saga):
        payload = {"id": 1, "items": []}
        saga.publish("told", payload)
        payload["items"].append("afterwards")

    script.on("charge", publish)
    make_shop(listener("told", heard := [])).send("placed")
    assert heard == [{"id": 1, "items": []}]


@dataclass
class Line:
    price: Decimal
    sizes: tuple[int, int]


@dataclass
class Invoice:
    id: int
    at: datetime
    key: UUID
    lines: list[Line]


class Receipt(pydantic.BaseModel):
    id: int
    day: date
    total: Decimal = pydantic.Field(alias="Total")


def test_a_typed_payload_gets_its_types_back(drive):
    @dataclass
    class Nearby:
        key: UUID

    seen = []

    class Billing(Saga):
        correlate_by, finish_with = "id", "done"

        @start_with("invoiced")
        def invoice(self, payload: Invoice):
            seen.append(payload)

        @during("open", on="received")
        def receive(self, payload: Receipt):
            seen.append(payload)

        @during("filing", on="filed")
        def file(self, payload: Nearby):
            seen.append(payload)

    invoice = Invoice(1, RICH["at"], RICH["key"], [Line(Decimal("0.10"), (1, 2))])
    receipt = Receipt(id=1, day=date(2030, 1, 2), Total=Decimal("1E+30"))
    billing = drive(Billing)
    billing.app.publish_many([("invoiced", invoice), ("received", receipt)])
    billing.send("filed", id=1, key=RICH["key"])
    assert seen == [invoice, receipt, Nearby(RICH["key"])]
    assert str(seen[0].lines[0].price) == "0.10"


class Size(Enum):
    SMALL = (1, 1)


@dataclass
class Method:
    fee: int


@dataclass
class Card(Method):
    last_four: str


class Address(pydantic.BaseModel):
    city: str


class Office(Address):
    floor: int


def model(annotation, value, default=...):
    return pydantic.create_model("Event", id=(int, 1), value=(annotation, default)).model_validate({"value": value})


def plain(annotation, value):
    return dataclass(type("Event", (), {"__annotations__": {"id": int, "value": annotation}}))(1, value)


@dataclass
class Doubling:
    value: int

    def __post_init__(self):
        self.value *= 2


@dataclass
class Stamped:
    value: int = field(init=False, default_factory=itertools.count().__next__)


REPEATED_HOUR = datetime(2030, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris"))
COME_BACK = [
    model(pydantic.HttpUrl, "https://example.com/a?b=c"),
    model(timedelta, timedelta(days=-3, microseconds=7)),
    model(Path, "/a/b"),
    model(dict[int, int], {1: 2}),
    model(dict[UUID, dict[date, bool]], {RICH["key"]: {date(2030, 1, 2): True}}),
    model(IPv4Address, "192.0.2.1"),
    model(bytes, b"text"),
    model(deque[int], [2, 1]),
    model(frozenset[tuple[int, str]], {(1, "a"), (0, "b")}),
    # pydantic 2.7 reads it as the first class that fits, so there it is refused.
    *([] if pydantic.VERSION.startswith("2.7.") else [model(Address | Office, Office(city="Oslo", floor=3))]),
    model(pydantic.Json[list[int]], "[1]"),
    plain(timedelta, timedelta(hours=1)),
    plain(dict[int, Path], {1: Path("a")}),
    plain(set[str], {"a", "b"}),
    plain(Card | Method, Card(1, "4242")),
]


def test_whatever_pydantic_gives_back_reaches_the_step_as_it_was_published(make_app):
    seen = []

    def saga_for(number, kind):
        def hear(self, payload):
            seen.append(payload)

        hear.__annotations__["payload"] = kind
        members = {"correlate_by": "id", "finish_with": "done", "hear": start_with(f"e{number}")(hear)}
        return type(f"Saga{number}", (Saga,), members)

    app = make_app(*(saga_for(number, type(each)) for number, each in enumerate(COME_BACK)))
    for number, each in enumerate(COME_BACK):
        app.publish(f"e{number}", each)
        app.drain()
    assert seen == COME_BACK


WOULD_CHANGE = {
    "an alias for writing": (model(int, 500, pydantic.Field(0, serialization_alias="cents")), "value would come back"),
    "a required one": (model(int, 500, pydantic.Field(serialization_alias="cents")), "value .*Field required"),
    "an alias for reading": (
        pydantic.create_model("Event", value=(int, pydantic.Field(0, validation_alias="cents")))(cents=500),
        "value would come back",
    ),
    "an excluded field": (model(int | None, 500, pydantic.Field(None, exclude=True)), "value would come back"),
    "a subclass": (model(list[Address], [Office(city="Oslo", floor=3)]), r"value\[0\] is of type Office.* as Address"),
    "a dataclass's subclass": (plain(Method, Card(1, "4242")), "value is of type Card.* as Method"),
    "a secret": (model(pydantic.SecretStr, "hunter2"), "value would come back"),
    "a validator that converts": (model(Annotated[int, pydantic.AfterValidator(lambda n: n * 100)], 5), "value would"),
    "a __post_init__ that converts": (Doubling(1), "value would come back"),
    "a field that is made anew": (Stamped(), "value would come back"),
    "a path that nothing names": (model(Any, Path("a")), "value would come back"),
    "keys that nothing names": (plain(dict, {1: "a"}), "value would come back"),
    "an object": (plain(Any, object()), "value would come back"),
    "bytes that are no text": (model(bytes, b"\xff"), "value is of type bytes"),
    "an endless iterator": (plain(Any, itertools.count()), "value is of type count"),
}


@pytest.mark.parametrize(("payload", "message"), WOULD_CHANGE.values(), ids=WOULD_CHANGE)
def test_a_model_that_would_come_back_changed_is_refused_with_the_field(payload, message):
    with pytest.raises(UnstorableError, match=rf"^payload\.{message}"):
        documents.encode(payload)
    with pytest.raises(UnstorableError, match=rf"^payload\.inner\.{message}"):
        documents.encode({"inner": payload})


class WithPrivate(pydantic.BaseModel):
    value: int
    _loaded: int = pydantic.PrivateAttr(default_factory=itertools.count().__next__)


@pytest.mark.parametrize(
    ("payload", "stored"),
    [
        (model(datetime, RICH["at"]), RICH_AS_TEXT["at"]),
        (model(tuple[datetime, timedelta], (REPEATED_HOUR, timedelta(0))), ["2030-10-27T02:30:00+01:00", "PT0S"]),
        (model(dict[str, Any], RICH), RICH_AS_TEXT),
        (model(Any, Office(city="Oslo", floor=3)), {"city": "Oslo", "floor": 3}),
        (WithPrivate(value=1), 1),
        (plain(int, "42"), "42"),
        (plain(str, None), None),
        (plain("Fraction", 1), 1),
        (plain(list[int], (2, 1)), [2, 1]),
        (plain(Size, Size.SMALL), [1, 1]),
    ],
)
def test_a_model_is_not_refused_for_a_loose_annotation_or_a_private_attribute(payload, stored):
    assert documents.to_document(payload)["value"] == stored


def test_a_set_is_stored_in_one_order_so_that_any_process_sends_a_duplicate(drive):
    letters = "abcdefghijklmnopqrstuvwxyz"
    assert documents.to_document(plain(set[str], set(letters)))["value"] == list(letters)
    app = drive(listener("told", [])).app
    colliding = [set(order) for order in ([0, 8, 16], [16, 8, 0])]
    assert list(colliding[0]) != list(colliding[1])
    outcomes = [app.publish("told", model(set[int], each))[0].outcome for each in colliding]
    outcomes += [app.publish("told", plain(set[int], each))[0].outcome for each in colliding]
    assert outcomes == ["accepted", "duplicate", "duplicate", "duplicate"]


def test_every_way_of_publishing_refuses_the_mask(make_shop, script):
    exported = {"id": "a", "card": {"number": MASK}}
    shop = make_shop(domains=[domain_of(script, {"Pay": ["Paid"]})])
    for attempt in (
        lambda: shop.app.publish("placed", exported),
        lambda: shop.app.publish("heard_by_nobody", exported),
        lambda: shop.app.publish_many([("placed", {"id": "a"}), ("paid", exported)]),
        lambda: shop.app.publish("placed", {"id": "a", "card": {"number": f"https://me:{MASK}@example.com"}}),
        lambda: shop.app.dispatch("Bank::Pay", exported),
    ):
        with pytest.raises(InputError, match=r"\.card\.number holds the mask"):
            attempt()
    assert (shop.find(), script.calls) == (None, [])
    script.on("charge", lambda saga: saga.publish("paid", exported))
    shop.send("placed")
    assert "payload.card.number holds the mask" in shop.row("placed").error
    script.on("Pay", lambda command, _: command.emit("Paid", exported))
    with pytest.raises(InputError, match="holds the mask"):
        shop.app.dispatch("Bank::Pay", {})


def test_a_mask_that_the_ledger_already_holds_does_not_stop_an_unwinding(manage, script):
    seen = []
    script.refuses("Pay", f"card {MASK} is blocked")
    script.on("Reverse", lambda _, arguments: seen.append(arguments["reason"]))
    flow = manage(
        domain_of(script, {"Pay": [], "Reverse": []}),
        Leg("Opened", source="new", target="paying", dispatch=[Dispatch("Pay")]),
        Leg(REFUSED, source="paying", target="reversed", dispatch=[Dispatch("Reverse")]),
    )
    flow.send("Opened")
    assert (flow.state(), seen) == ("reversed", [f"card {MASK} is blocked"])


def test_a_payload_that_does_not_fit_fails_at_once_and_names_the_field(drive):
    class Billing(Saga):
        correlate_by, finish_with = "id", "done"

        @start_with("invoiced")
        def invoice(self, payload: Invoice): ...

    billing = drive(Billing)
    billing.send("invoiced", id=1, at=RICH["at"], lines=[{"price": "dear", "sizes": [1, 2]}])
    row = billing.row("invoiced", 1)
    assert (row.status, row.attempts) == ("failed", 1)
    assert "payload.lines.0.price" in row.error
    assert "payload.key: Field required" in row.error


def test_an_annotation_that_cannot_be_used_fails_at_once_and_says_why(drive):
    class Opaque: ...

    class Odd(Saga):
        correlate_by, finish_with = "id", "done"

        @start_with("opened")
        def begin(self, payload): ...

        @during("open", on="unimported")
        def first(self, payload: Fraction): ...

        @during("open", on="opaque")
        def second(self, payload: Opaque): ...

    odd = drive(Odd)
    for event, mend in {"unimported": "Import the type", "opaque": "Use a dataclass"}.items():
        odd.send("opened", event, id=event)
        assert odd.fate(event, event) == "failed"
        assert mend in odd.row(event, event).error


def test_a_payload_may_take_4_mib_and_no_more(drive):
    hearing = drive(listener("told", heard := []))
    room = 4 * MIB - len('{"id":"a","text":""}')
    for text in ("x" * (room + 1), "é" * (room // 2 + 1)):
        with pytest.raises(UnstorableError, match="4 MiB"):
            hearing.publish("told", text=text)
    hearing.send("told", text="x" * room)
    assert len(heard[0]["text"]) == room


def test_a_structure_that_would_swell_when_written_is_refused_early(shop):
    doubled = ["x" * 1000]
    for _ in range(60):
        doubled = [doubled, doubled]
    doubled_fields = {"text": "short"}
    for _ in range(60):
        doubled_fields = {"left": doubled_fields, "right": doubled_fields}
    for value in (doubled, doubled_fields, *([each] * 100 for each in ("x" * MIB, {"x" * MIB: 1}, [10**4000] * 100))):
        with pytest.raises(UnstorableError, match="is where the whole is larger than 4 MiB"):
            shop.publish("placed", value=value)


def test_payloads_and_contexts_may_nest_100_levels_and_no_more(drive):
    keeper = drive(Keeper)
    with pytest.raises(UnstorableError, match="100 levels"):
        keeper.publish("given", value=nested(100))
    keeper.send("given", value=nested(99))
    assert keeper.find().context["second"] == nested(99)


def test_a_context_past_a_limit_fails_its_step(shop, script):
    too_much = {"4 MiB": "x" * 4 * MIB, "100 levels": nested(100)}
    script.on("charge", lambda saga: saga.context.update(value=too_much[saga.correlation_id]))
    for limit in too_much:
        shop.send("placed", id=limit)
        assert limit in shop.row("placed", limit).error


def test_an_id_may_have_255_characters_and_no_more(shop):
    with pytest.raises(MissingCorrelationError, match="255"):
        shop.publish("placed", id="x" * 256)
    with pytest.raises(InputError, match=r"event_id.*255"):
        shop.publish("placed", event_id="x" * 256)
    widest = "".join(chr(0x1F300 + 3 * number) for number in range(255))
    shop.send("placed", id=widest)
    assert shop.state(widest) == "awaiting_payment"
