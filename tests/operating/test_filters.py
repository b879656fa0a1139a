import contextlib

import pytest
from hypothesis import given, settings, strategies as st

from sagaops import App, FilterError, InputError, NotFoundError
from sagaops_engine.operating.queries.filters.checking import CHOICES, FIELDS
from sagaops_engine.operating.queries.filters.syntax import clause_for, parse, parse_duration, to_text
from tests.operating.shop import World, ids, order_saga, send

quick = settings(max_examples=150, derandomize=True, deadline=None, database=None)

INSTANCES = {
    "state:awaiting_payment": "a-1 a-2 b%",
    "saga:Order state:completed,awaiting_packing": "big done",
    "-state:awaiting_payment": "big done orphan",
    "is:suspended,stalled": "a-2 orphan",
    "is:active -is:stalled !is:suspended": "a-1 b% big",
    "is:unstarted": "orphan",
    "a-": "a-1 a-2",
    "id:b%": "b%",
    "id:=b": "",
    "idle:>10m": "a-1",
    "age:<90m finished:<1m": "done",
    'error:"IS DOWN for a"': "a-2",
    "-error:down event:paid": "big done orphan",
    "context.customer.id:881": "a-1 a-2",
    "context.customer.id:>881": "b%",
    "context.total:>=12.5": "a-1",
    "context.total:* -context.total:12.50": "a-2",
    "context.customer:null is:finished": "done",
    'context.items[1].sku:"it\'s \\"é\\""': "b%",
    "context.items:>0": "",
    "context.items.1.sku:*": "",
    "context.codes.0:7": "b%",
    "context.codes[0]:7": "",
    f"context.n:{2**63 + 1}": "big",
    f"context.n:{2**63}": "",
    "payload.gift:true": "orphan",
    'reason:"\'; DROP TABLE x; --"': "",
}
ROWS = {
    "status:failed": "a-2",
    "status:stalled kind:event": "orphan",
    "status:pending name:timeout": "a-1 a-2 b%",
    "is:failing error:down saga:Order": "a-2",
    "is:unacknowledged,failing": "a-2 done",
    "reason:conflict attention:conflict status:discarded": "done",
    "age:>10m status:processed": "a-1",
    "row:1": "a-1",
    "payload.gift:true is:open": "orphan",
}


def test_filters_mean_the_same_on_both_databases(app, operator, world, clock):
    send(app, "a-1", "placed", customer={"id": 881}, total="12.50")
    clock.advance(900)
    world.down.add(("reserve", "a-2"))
    send(app, "a-2", "placed", "paid", customer={"id": "881"}, total="2027-01-02")
    send(app, "b%", "placed", customer={"id": 882}, codes={"0": 7}, items=[{}, {"sku": 'it\'s "é"'}])
    send(app, "big", "placed", "paid", n=2**63 + 1)
    send(app, "done", "placed", "paid", "packed", "shipped")
    send(app, "done", "paid", again=True)
    send(app, "orphan", "paid", gift=True)
    clock.advance(10)
    for everything, cases in ((operator.instances(), INSTANCES), (operator.rows(), ROWS)):
        assert {text: " ".join(ids(everything.where(text))) for text in cases} == cases
        assert all(everything.where(text).count() == len(found.split()) for text, found in cases.items())
    app.publish("placed", {"id": "unseen"})
    for (subject, field), choices in CHOICES.items():
        everything = getattr(operator, subject)()
        for choice in choices:
            parts = (everything.having(sign + field, choice).count() for sign in ("", "-"))
            assert sum(parts) == everything.count(), f"the index for {field}:{choice} misses something"


def test_pages_go_both_ways_and_counts_say_when_they_are_capped(app):
    app.publish_many([(event, {"id": key}) for key in range(7) for event in ["placed", "paid"][: 1 + key % 2]])
    app.drain()
    orders = app.instances("Order")
    everything = list(orders)
    first = orders.page(3)
    second = orders.page(3, older_than=first.items[-1].cursor)
    last = orders.page(3, older_than=second.items[-1].cursor)
    assert first.items + second.items + last.items == everything and len(everything) == 7
    assert [(page.has_newer, page.has_older) for page in (first, second, last)] == [(0, 1), (1, 1), (1, 0)]
    assert orders.page(3, newer_than=second.items[0].cursor) == first
    assert (str(orders.capped_count(5)), str(orders.capped_count(7))) == ("5+", "7")


@pytest.fixture(scope="module")
def offline(tmp_path_factory):
    app = App(tmp_path_factory.mktemp("filters") / "ledger.db", [order_saga(World())])
    send(app, 1, "placed")
    yield app.operator
    app.close()


@pytest.mark.parametrize(
    ("text", "marked", "message"),
    [
        (" ", "", "empty"),
        ("is:active stat:x", "stat", "Did you mean 'state'"),
        ("state:completed,awaiting_paymnt", "awaiting_paymnt", "Did you mean 'awaiting_payment'"),
        ("saga:order", "order", "Did you mean 'Order'"),
        ("is:suspend", "suspend", "Did you mean 'suspended'"),
        ("idle:2h", "idle", "needs > or <"),
        ("idle:>2", "2", "not a duration"),
        ("state: completed", "state:", "A value must follow"),
        ('error:"open', '"open', "never closed"),
        ('id:""', '""', "match everything"),
        ("context:1", "context", "needs a path"),
        ("context.a:>x", "x", "compares numbers"),
        ("state=completed", "state=completed", "Did you mean 'state:completed'"),
        ("is:stalled or is:suspended", "or", "comma means or"),
    ],
)
def test_a_mistake_is_marked_and_named(offline, text, marked, message):
    with pytest.raises(FilterError, match=message) as raised:
        offline.instances().where(text)
    assert text[raised.value.start : raised.value.end] == marked


def test_an_unknown_saga_or_state_is_never_an_empty_list(offline):
    for wrong in (offline.instances("Ordr"), offline.instances().in_state("nowhere")):
        with pytest.raises(NotFoundError):
            list(wrong)


def test_completion_offers_fields_and_then_their_values(offline):
    def completed(text):
        return [text[: each.start] + each.text for each in offline.instances().complete(text)]

    assert completed("is:active -sta") == ["is:active -state:"]
    assert completed("state:completed,awaiting_pay") == ["state:completed,awaiting_payment"]
    assert completed("idle:>1") == ["idle:>1h", "idle:>1d"]


@quick
@given(st.lists(st.text(), min_size=1, max_size=3), st.sampled_from(["id", "-error", "id:=", "context.a:>"]))
def test_any_value_survives_being_written_and_read(values, field):
    clause = clause_for(field, values)
    assert [each.unplaced() for each in parse(to_text([clause, clause]))] == [clause, clause]


pieces = [
    *(f"{name}:" for name in FIELDS["instances"]),
    "context.a:",
    "active",
    "Order",
    "1h",
    "9e999",
    *":,-<>= \"'\\[].",
]


@quick
@given(st.lists(st.sampled_from(pieces) | st.text(max_size=2), max_size=6).map("".join))
def test_any_text_runs_or_is_refused_with_a_place(offline, text):
    assert all(0 <= each.start <= each.end <= len(text) for each in offline.instances().complete(text))
    try:
        assert offline.instances().where(text).count() in (0, 1)
    except FilterError as error:
        assert 0 <= error.start <= error.end <= len(text)


@quick
@given(st.integers(0, 999), st.integers(0, 999), st.integers(0, 999), st.text("0123456789.smhdw-e ", max_size=8))
def test_durations_add_up_or_are_refused(days, minutes, seconds, noise):
    assert parse_duration(f"{days}d{minutes}m{seconds}.5s") == days * 86400 + minutes * 60 + seconds + 0.5
    with contextlib.suppress(InputError):
        assert parse_duration(noise) >= 0


def test_text_is_found_in_any_letter_case_of_any_alphabet(app, operator, world):
    world.down.add("reserve")
    send(app, "Échec (Ошибка)", "placed", "paid")
    send(app, "other", "placed", "paid")
    for words in ("Échec", "éCHEC (ошибка)", "FOR ÉCHEC"):
        assert [each.having("error", words).count() for each in (operator.instances(), operator.rows())] == [1, 1]
    assert not operator.instances().having("error", "échec.", "é.hec", "echec")


def test_a_number_is_found_however_it_is_written(app):
    for key, total in {"whole": 100, "float": 100.0, "cents": 12.5, "text": "12.5"}.items():
        send(app, key, "placed", total=total)
    cases = {"100": "float whole", "100.00": "float whole", "1e2": "float whole", "12.50": "cents", "1e999": ""}
    assert {value: " ".join(ids(app.instances().having("context.total", value))) for value in cases} == cases


def test_a_cursor_is_any_whole_number(app):
    send(app, 1, "placed")
    for everything in (app.instances(), app.operator.rows()):
        assert everything.page(older_than=2**200).items == everything.page().items
        assert everything.page(newer_than=2**200).items == []
        with pytest.raises(InputError, match="cursor"):
            everything.page(older_than="7")
