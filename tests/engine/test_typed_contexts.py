"""`Saga[SomeType]`: what the steps see, what is refused, and what happens when the type changes."""

from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from decimal import Decimal
from enum import Enum
from typing import Annotated, Any, Generic, NotRequired, TypedDict, TypeVar
from zoneinfo import ZoneInfo

import pydantic
import pytest
from pydantic import AliasChoices, BaseModel, Field, SecretStr

from sagaops import (
    App,
    DefinitionError,
    RetryPolicy,
    Saga,
    UnstorableError,
    after_rollback,
    check,
    compensation,
    during,
    start_with,
)
from sagaops_engine.definitions.context_types import ContextType
from sagaops_engine.values import contexts, documents


@dataclass
class AsDataclass:
    total: Decimal
    note: str = ""


class AsModel(BaseModel):
    total: Decimal
    note: str = ""


class AsDict(TypedDict):
    total: Decimal
    note: NotRequired[str]


each_kind = pytest.mark.parametrize("kind", [AsDataclass, AsModel, AsDict])


def put(context, name, value):
    context.update({name: value}) if isinstance(context, dict) else setattr(context, name, value)


def get(context, name):
    return context[name] if isinstance(context, dict) else getattr(context, name)


def nothing(saga):
    pass


def set_total(saga):
    put(saga.context, "total", Decimal("9.90"))


def order(kind, start=set_total, pay=nothing, undo=nothing, last=nothing):
    class Order(Saga[kind]):
        correlate_by = "id"
        finish_with = "done"
        retry_policy = RetryPolicy(max_attempts=1)

        @start_with("placed", compensate="release")
        def place(self, payload):
            start(self)

        @during("paying", on="paid")
        def take_payment(self, payload):
            pay(self)

        @compensation
        def release(self):
            undo(self)

        @after_rollback
        def tidy(self):
            last(self)

    return Order


def run(app, *events):
    for event in events:
        app.publish(event, {"id": 1})
    app.drain()
    return app.operator.find(1)


@each_kind
def test_a_later_step_gets_the_type_and_operators_get_json(make_app, kind):
    seen = []
    app = make_app(order(kind, pay=lambda saga: seen.append(saga.context)))
    instance = run(app, "placed", "paid")
    assert seen == [kind(total=Decimal("9.90"))]
    assert instance.json_context["total"] == "9.90"
    assert instance.context["total"] == Decimal("9.90")


@each_kind
@pytest.mark.parametrize(
    "start, named",
    [
        (nothing, "context.total: Field required"),
        (lambda saga: get(saga.context, "total"), "total"),
        (lambda saga: put(saga.context, "total", "s3cret"), "context.total"),
        (lambda saga: (set_total(saga), put(saga.context, "totla", 1)), "totla"),
    ],
)
def test_a_start_that_leaves_a_field_out_reads_it_early_or_sets_it_wrongly_fails(sqlite_url, kind, start, named):
    instance = run(App(sqlite_url, [order(kind, start)]), "placed")
    assert instance.suspended and named in instance.error and "s3cret" not in instance.error


def test_a_start_may_assign_a_whole_frozen_context(sqlite_url):
    @dataclass(frozen=True, slots=True)
    class Frozen:
        total: int

    def start(saga):
        saga.context = Frozen(1)

    def pay(saga):
        saga.context = replace(saga.context, total=2)

    assert run(App(sqlite_url, [order(Frozen, start, pay)]), "placed", "paid").context == {"total": 2}


@each_kind
def test_a_start_may_fail_before_it_has_set_the_required_fields(sqlite_url, kind):
    seen = []

    def start(saga):
        put(saga.context, "note", "no stock")
        saga.fail("no stock")

    app = App(sqlite_url, [order(kind, start, last=lambda saga: seen.append(get(saga.context, "note")))])
    instance = run(app, "placed")
    assert (instance.state, instance.context, seen) == ("compensated", {"note": "no stock"}, ["no stock"])


def test_a_compensation_is_checked_too(make_app):
    saga = order(AsDataclass, pay=lambda saga: saga.fail(), undo=lambda saga: put(saga.context, "total", None))
    instance = run(make_app(saga), "placed", "paid")
    assert (instance.suspended, instance.failing) == (True, "release")
    assert "context.total" in instance.error


def test_a_stored_context_that_no_longer_fits_is_found_by_check_and_fails_the_step(make_app):
    @dataclass
    class Newer(AsDataclass):
        currency: str = field(kw_only=True)

    run(make_app(order(AsDataclass)), "placed")
    app = make_app(order(Newer))
    (finding,) = check(app, live=True)
    assert (finding.key, finding.count, finding.is_error) == ("changed-context:Order.context.currency", 1, True)
    instance = run(app, "paid")
    assert instance.suspended and "context.currency: Field required" in instance.error


@each_kind
def test_a_stored_key_that_the_type_lacks_is_kept(make_app, kind):
    run(make_app(order(dict, lambda saga: saga.context.update(total="9.90", tip=Decimal("1.0")))), "placed")
    app = make_app(order(kind, pay=lambda saga: setattr(saga, "context", kind(total=Decimal(5), note="new"))))
    assert [(each.key, each.is_error) for each in check(app, live=True)] == [("gone-field:Order.context.tip", False)]
    assert run(app, "paid").context == {"total": 5, "note": "new", "tip": Decimal("1.0")}


# One step, without a ledger


def after_step(kind, stored, step=nothing):
    context_type, before = ContextType(kind, __name__), contexts.encode(stored)
    context, unknown = context_type.load(before.text, before.types, has_started=True)
    step(context)
    return documents.decode(context_type.store(context, unknown, has_started=True).text)


class Colour(Enum):
    RED = "red"


@dataclass
class Line:
    sku: str


@dataclass
class LongLine(Line):
    length: int = 0


class Cart(BaseModel):
    lines: list[Line] = []
    colour: Colour | None = None
    tags: set[str] = set()
    pair: tuple[int, int] = (0, 0)
    by_number: dict[int, Line] = {}
    wait: timedelta = timedelta()
    at: datetime | None = None
    price: Decimal = Decimal(0)
    anything: Any = None
    secret: SecretStr | None = None
    hidden: int = Field(0, exclude=True)
    customer: str = Field("", validation_alias=AliasChoices("client", "customer"))
    first_name: str = Field("", alias="firstName")
    _cache: int = 0


@pytest.mark.parametrize(
    "name, value",
    [
        ("lines", [Line("a")]),
        ("colour", Colour.RED),
        ("tags", {"b", "a"}),
        ("pair", (1, 2)),
        ("first_name", "Ada"),
        ("by_number", {3: Line("a")}),
        ("wait", timedelta(seconds=1.5)),
        ("at", datetime(2030, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris"))),
        ("anything", {"price": Decimal("1.10")}),
    ],
)
def test_a_field_comes_back_as_it_was_set(name, value):
    context_type = ContextType(Cart, __name__)
    stored = context_type.store(Cart().model_copy(update={name: value}), [], has_started=True)
    returned = getattr(context_type.load(stored.text, stored.types, has_started=True).value, name)
    assert returned == value and type(returned) is type(value)
    assert getattr(returned, "tzinfo", None) == getattr(value, "tzinfo", None)


def test_a_value_from_a_payload_is_stored_as_the_type_converts_it():
    def step(cart):
        cart.price, cart.lines, cart.pair = 4, [{"sku": "a"}], ["1", "2"]

    stored = after_step(Cart, {}, step)
    assert (stored["price"], stored["lines"], stored["pair"]) == ("4", [{"sku": "a"}], [1, 2])


def line_with_attribute():
    line = Line("a")
    line.size = 3
    return line


@pytest.mark.parametrize(
    "name, value, named",
    [
        ("lines", [line_with_attribute()], r"lines\[0\].size is no field"),
        ("lines", [{"sku": "a", "size": 3}], r"lines\[0\].size is no field"),
        ("lines", [LongLine("a")], r"lines\[0\] is of type LongLine"),
        ("anything", {1, 2}, "anything is of type set"),
        ("anything", (1, 2), "anything is of type tuple"),
        ("anything", {1: 2}, "come back as a string"),
        ("anything", Line("a"), "anything is of type Line"),
        ("anything", Colour.RED, "anything is of type Colour"),
        ("anything", object(), "anything is of type object"),
        ("secret", SecretStr("x"), "secret would come back as another value"),
        ("hidden", 1, "hidden would come back as another value"),
        ("_cache", 1, "_cache is no field"),
    ],
)
def test_what_would_not_come_back_is_refused_by_name(name, value, named):
    with pytest.raises(UnstorableError, match=named):
        after_step(Cart, {}, lambda cart: setattr(cart, name, value))


def test_a_validator_that_would_change_the_value_at_every_step_is_refused():
    class Cents(BaseModel):
        amount: int

        @pydantic.field_validator("amount")
        @classmethod
        def to_cents(cls, amount):
            return amount * 100

    with pytest.raises(UnstorableError, match="amount would come back as another value"):
        after_step(Cents, {"amount": 1})


def test_an_unknown_key_stays_with_its_object_and_a_step_that_would_lose_it_fails():
    stored = {"lines": [{"sku": "a", "size": 3}, {"sku": "b"}]}
    assert after_step(Cart, stored, lambda cart: cart.lines.reverse())["lines"] == stored["lines"][::-1]
    with pytest.raises(UnstorableError, match=r"context.lines\[0\].size is stored"):
        after_step(Cart, stored, lambda cart: setattr(cart, "lines", [Line("a")]))


def test_an_old_key_that_a_validator_reads_cannot_undo_a_change():
    class Moved(BaseModel):
        customer: str

        @pydantic.model_validator(mode="before")
        @classmethod
        def read_old_key(cls, stored):
            return stored | {"customer": stored["client"]} if "client" in stored else stored

    stored = after_step(Moved, {"client": "old", "other": 1}, lambda moved: setattr(moved, "customer", "new"))
    assert stored == {"customer": "new", "other": 1}


RENAMED = Annotated[str, Field(validation_alias=AliasChoices("remark", "note"))]


@dataclass
class RenamedInDataclass:
    total: Decimal
    remark: RENAMED


class RenamedInModel(BaseModel):
    total: Decimal
    remark: RENAMED


class RenamedInDict(TypedDict):
    total: Decimal
    remark: RENAMED


@pytest.mark.parametrize("new", [RenamedInDataclass, RenamedInModel, RenamedInDict])
def test_old_and_new_code_see_each_others_changes_to_a_renamed_field(new):
    def append(name, word):
        return lambda context: put(context, name, get(context, name) + word)

    stored = {"total": "1", "note": ""}
    for kind, name, word in [(new, "remark", "a"), (AsModel, "note", "b")] * 2:
        stored = after_step(kind, stored, append(name, word))
    assert stored == {"total": "1", "note": "abab"}


def test_a_renamed_field_keeps_its_key_inside_a_list_unless_its_object_is_replaced():
    class Holder(BaseModel):
        items: list[RenamedInModel]

    def step(holder):
        holder.items = [holder.items[1], RenamedInModel(total=3, remark="c")]

    stored = after_step(Holder, {"items": [{"total": "1", "note": "a"}, {"total": "2", "note": "b"}]}, step)
    assert stored["items"] == [{"total": "2", "note": "b"}, {"total": "3", "remark": "c"}]


def test_two_names_of_one_field_that_disagree_fail_the_step(make_app):
    assert after_step(RenamedInModel, {"total": "1", "note": "a", "remark": "a"}) == {"total": "1", "note": "a"}
    run(make_app(order(dict, lambda saga: saga.context.update(total="1", note="a", remark="b"))), "placed")
    app = make_app(order(RenamedInModel))
    assert [each.key for each in check(app, live=True)] == ["changed-context:Order.context.note"]
    assert "context.note: it differs from context.remark" in run(app, "paid").error


# Declaring the type

T = TypeVar("T")


@dataclass
class Box(Generic[T]):
    item: T


class ModelBox(BaseModel, Generic[T]):
    item: T


class Steps(Saga, abstract=True):
    correlate_by = "id"
    finish_with = "done"

    @start_with("placed")
    def place(self, payload): ...


class Fixed(Saga[AsDataclass], abstract=True): ...


class Open(Saga[T], abstract=True): ...


class Boxed(Saga[Box[T]], abstract=True): ...


class ModelBoxed(Saga[ModelBox[T]], Generic[T], abstract=True): ...


@pytest.mark.parametrize(
    "base, stored, expected",
    [
        (Fixed, '{"total": "1"}', AsDataclass(Decimal(1))),
        (Open[AsModel], '{"total": "1"}', AsModel(total=1)),
        (Open["AsModel"], '{"total": "1"}', AsModel(total=1)),
        (Boxed[int], '{"item": "1"}', Box(1)),
        (ModelBoxed[int], '{"item": "1"}', ModelBox[int](item=1)),
        (Open, '{"total": "1"}', {"total": "1"}),
    ],
)
def test_the_type_is_found_through_abstract_and_generic_bases(base, stored, expected):
    class Order(Steps, base): ...

    assert Order.definition.load_context(stored, None, ["paying"]) == expected


def test_a_type_that_no_context_can_have_is_refused_at_once():
    with pytest.raises(DefinitionError, match="a dataclass, a pydantic model or a TypedDict, not <class 'int'>"):
        order(int)


@dataclass
class HoldsAnApp:
    app: App


@dataclass
class NamesTheMissing:
    line: "Missing"  # noqa: F821


@pytest.mark.parametrize("kind, named", [(HoldsAnApp, "App"), (NamesTheMissing, "Missing"), ("Missing", "Missing")])
def test_check_reports_an_unusable_type(kind, named):
    (finding,) = check(App("never-opened.db", [order(kind)]))
    assert finding.key == "bad-annotation:Order.context" and named in finding.message


def test_a_field_that_the_type_derives_is_stored_with_the_start(sqlite_url):
    @dataclass
    class Derived:
        total: Decimal
        tax: Decimal = field(init=False)

        def __post_init__(self):
            self.tax = self.total / 10

    assert run(App(sqlite_url, [order(Derived)]), "placed", "paid").context["tax"] == Decimal("0.99")


def test_an_extra_field_may_have_the_name_of_one_of_the_models_methods():
    class Open(BaseModel, extra="allow"):
        pass

    stored = ContextType(Open, __name__).store(Open(copy=2, json="x"), [], has_started=True)
    assert documents.decode(stored.text) == {"copy": 2, "json": "x"}
