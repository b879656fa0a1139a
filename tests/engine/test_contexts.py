"""A context gives back the decimals, dates, times and UUIDs that were put in, and operators see them as text."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import pydantic
import pytest
from hypothesis import example, given, settings, strategies as st

from sagaops import UnstorableError
from sagaops_engine.values import contexts
from sagaops_engine.values.text import MASK

PARIS = ZoneInfo("Europe/Paris")
TYPED = {
    "price": Decimal("9.90"),
    "lines": [{"due": date(2030, 1, 2)}, "plain", [UUID(int=7), time(3, 4)]],
    "at": datetime(2030, 1, 2, 3, 4, tzinfo=UTC),
}
AS_TEXT = {
    "price": "9.90",
    "lines": [{"due": "2030-01-02"}, "plain", [str(UUID(int=7)), "03:04:00"]],
    "at": "2030-01-02T03:04:00+00:00",
}

zones = st.sampled_from([None, UTC, PARIS, timezone(timedelta(hours=-3, seconds=7))])
words = st.sampled_from(["", "0", "decimal", "date", "9.99", "2030-01-02", "a.b", "$type"])
moments = st.datetimes(timezones=zones) | st.times(timezones=zones)
scalars = st.decimals() | st.uuids() | st.dates() | moments.map(lambda each: each.replace(fold=0)) | words | st.none()
values = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(words, inner), max_leaves=8)


def after_storing(context):
    stored = contexts.encode(context)
    return contexts.decode(stored.text, stored.types)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.dictionaries(words, values))
@example({"repeated hour": [datetime(2030, 10, 27, 2, 30, fold=fold, tzinfo=PARIS) for fold in (0, 1)]})
@example({"skipped hour": datetime(2030, 3, 31, 2, 30, tzinfo=PARIS), "last": datetime.max.replace(tzinfo=PARIS)})
@example({"price": "decimal", "0": {"price": "decimal"}, "text": AS_TEXT, "typed": TYPED, "mask": MASK})
def test_every_value_comes_back_with_its_type_its_digits_and_its_zone(context):
    assert repr(after_storing(context)) == repr(context)


def test_a_context_of_plain_json_stores_no_types():
    assert contexts.encode(AS_TEXT).types is None
    assert contexts.encode(TYPED).text == contexts.encode(AS_TEXT).text


def test_later_steps_and_compensations_compute_with_what_was_put_in(shop, script):
    script.on("charge", lambda saga: saga.context.update(TYPED))
    script.on("reserve", lambda saga: saga.context.update(total=saga.context["price"] * 3))
    script.on("refund", lambda saga: saga.context.update(refunded=saga.context["total"] * -1))
    shop.send("placed")
    shop.send("paid")
    shop.send("withdrawn")
    assert shop.find().context == TYPED | {"total": Decimal("29.70"), "refunded": Decimal("-29.70")}


def test_a_change_of_type_alone_is_saved(shop, script):
    script.on("charge", lambda saga: saga.context.update(first="1", second=Decimal(1)))
    script.on("reserve", lambda saga: saga.context.update(first=Decimal(1), second="1"))
    script.on("ship", lambda saga: saga.context.update(first="1"))
    shop.send("placed")
    shop.send("paid")
    assert shop.find().context == {"first": Decimal(1), "second": "1"}
    shop.send("shipped")
    assert shop.find().context == {"first": "1", "second": "1"}


def test_operators_and_filters_see_text(shop, script):
    script.on("charge", lambda saga: saga.context.update(TYPED))
    shop.send("placed")
    assert (shop.find().context, shop.find().json_context) == (TYPED, AS_TEXT)
    assert [each.correlation_id for each in shop.instances.where("context.price:9.90")] == ["a"]


def test_a_masked_value_stays_masked_whatever_its_type():
    types = contexts.encode(TYPED).types
    masked = AS_TEXT | {"price": MASK, "lines": MASK}
    assert contexts.with_types(masked, types) == masked | {"at": TYPED["at"]}


def test_a_zone_that_this_machine_lacks_leaves_the_same_instant():
    stored = contexts.encode(context := {"at": datetime(2030, 7, 1, tzinfo=PARIS)})
    assert contexts.decode(stored.text, stored.types.replace("Paris", "Atlantis")) == context


def test_a_model_comes_back_as_a_dict_of_all_its_fields():
    class Method(pydantic.BaseModel):
        fee: Decimal

    class Card(Method):
        expires: date

    class Payment(pydantic.BaseModel):
        method: Method

    @dataclass
    class Order:
        payment: Payment

    fields = {"fee": Decimal(1), "expires": date(2030, 1, 1)}
    assert after_storing({"order": Order(Payment(method=Card(**fields)))}) == {"order": {"payment": {"method": fields}}}


def test_what_a_context_could_not_give_back_is_refused():
    class Nanoseconds(datetime):
        def isoformat(self):
            return super().isoformat() + ".000000001"

    for value in (Nanoseconds(2030, 1, 2), timedelta(1), pydantic.RootModel[dict[int, int]]({1: 2})):
        with pytest.raises(UnstorableError, match=r"context\.odd"):
            contexts.encode({"odd": value})
