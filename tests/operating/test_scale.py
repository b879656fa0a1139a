"""What an operator asks most costs the database no more on a large ledger than on a small one."""

from uuid import uuid4

import pytest

from tests.effort import Meter, analyze, clone
from tests.operating.shop import send

SLACK = 150
PAGED_INSTANCES = (
    *("saga:Order", "is:suspended", "is:retrying", "is:stalled", "is:active", "is:finished", "is:running"),
    *("is:unstarted", "is:unacknowledged", "state:awaiting_payment", "state:cancelled", "id:=failed-7,waiting-7"),
    *("deadline:<1m", "is:overdue"),
)
PAGED_ROWS = ("status:stalled", "status:discarded", "is:unacknowledged", "is:due", "id:=failed-7")
COUNTED_INSTANCES = ("is:suspended", "is:stalled", "is:in_doubt", "error:zero", "error:nothing")
COUNTED_ROWS = ("status:failed", "status:in_doubt", "is:retrying", "is:outbox", "error:zero")


def first_pages(operator):
    """These read about as much as they show."""

    def show():
        order = operator.find("failed-7")
        return order.history(), order.timeline(), order.rollback()

    (group,) = operator.failures()
    return {
        "instances": operator.instances().page,
        "rows": operator.rows().page,
        "show": show,
        "why": lambda: operator.find("failed-7").why(),
        "audit": operator.audit,
        "rows of a group": operator.rows().having("failure", group.id).page,
        "a common error": operator.instances().where("error:zero").page,
        "a large group": operator.instances().having("failure", group.id).page,
        "active processes": operator.instances("Payout").active().page,
        "resume": lambda: operator.instances().suspended().page(1).items[0].resume(),
        "extend": lambda: operator.find("waiting-7").extend(60),
        "edit": lambda: operator.find("waiting-7").edit({"note": str(uuid4())}),
        "restart, and withdraw that": lambda: operator.withdraw(operator.find("cancelled").restart().operation_id),
        "note": lambda: operator.find("failed-7").add_note("seen") and operator.find("failed-7").notes(),
        "mute": lambda: operator.mute(group.id, 60) and operator.mute(group.id, None),
        "erase": lambda: operator.erase(
            operator.instances("Order").where("state:completed").page(1).items[0].correlation_id
        ),
        "publish, and withdraw that": lambda: operator.withdraw(
            operator.publish("paid", {"id": "waiting-8"}).operation_id
        ),
        **{f"instances {text}": operator.instances().where(text).page for text in PAGED_INSTANCES},
        **{f"rows {text}": operator.rows().where(text).page for text in PAGED_ROWS},
        **{f"by {order}": operator.instances().sorted_by(order).page for order in ("deadline", "idle")},
    }


def counts(operator):
    """These read the rows that are in trouble, and no others."""
    sets = [*map(operator.instances().where, COUNTED_INSTANCES), *map(operator.rows().where, COUNTED_ROWS)]
    return {
        "status": operator.overview,
        "failures": operator.failures,
        "report": operator.report,
        "suspended, by deadline": operator.instances().suspended().sorted_by("deadline").page,
        "reactions": operator.rows().where("is:reaction").page,
        "graph": lambda: operator.graph_counts("Order"),
        **{f"page of {each}": each.page for each in sets},
        **{f"count of {each}": each.capped_count for each in sets},
    }


class Ledger:
    """Copies of a failed order, a waiting one, a finished one and a finished payout."""

    def __init__(self, app, statistics):
        self.app, self.operator, self.meter, self.statistics = app, app.operator, Meter(app.database), statistics
        self.sizes = {"failed": 0, "waiting": 0, "finished": 0, "payout": 0}
        send(app, "failed", "placed", "paid", parts=0)
        send(app, "cancelled", "placed").cancel()
        send(app, "waiting", "placed")
        send(app, "finished", "placed", "paid", "packed", "shipped")
        app.publish_many((event, {"ref": "payout"}) for event in ("Requested", "Confirmed"))
        app.drain()
        if statistics == "stale":
            analyze(app)

    def grow(self, **sizes):
        for key, size in sizes.items():
            for start in range(self.sizes[key], size, 20_000):
                clone(self.app, key, range(start, min(start + 20_000, size)))
            self.sizes[key] = size
        if self.statistics == "fresh":
            analyze(self.app)

    def efforts(self, asking):
        efforts = {name: self.meter.effort_of(call) for name, call in asking(self.operator).items()}
        self.app.drain()
        return efforts


@pytest.fixture(params=["fresh", "stale"])
def ledger(request, app, monkeypatch):
    # The one exception: after its deletions, which are measured, `erase` rewrites a small SQLite file.
    monkeypatch.setattr(app.database, "purge_deleted", lambda: None)
    return Ledger(app, request.param)


def assert_flat(ledger, *, failed, others):
    """The failures are older than the rest, as they are when an incident has been left for a while."""
    ledger.grow(failed=1100, waiting=100, finished=100, payout=100)
    before = ledger.efforts(first_pages)
    ledger.grow(failed=failed)
    before |= ledger.efforts(counts)
    ledger.grow(waiting=others, payout=others, finished=4 * others)
    after = ledger.efforts(first_pages) | ledger.efforts(counts)
    assert {name: (before[name], effort) for name, effort in after.items() if effort > before[name] + SLACK} == {}
    scan = ledger.meter.effort_of(ledger.operator.instances().where("idle:>2h").page)
    assert scan > others, "the meter misses a scan"


def test_the_first_page_and_the_counts_do_not_grow_with_the_ledger(ledger):
    assert_flat(ledger, failed=1800, others=700)


@pytest.mark.long
@pytest.mark.timeout(600)
def test_two_million_processed_rows_and_forty_thousand_failed_ones(ledger):
    assert_flat(ledger, failed=39_999, others=110_000)
    rows = ledger.operator.rows()
    assert rows.where("status:processed").count() > 2_000_000
    assert str(rows.where("status:processed").capped_count()) == "100,000+"
    assert str(rows.where("status:failed").capped_count()) == "40,000"
    assert ledger.operator.overview().suspended == ledger.operator.failures()[0].failed == 40_000
