"""The `is:` filters are SQL and an instance's attributes are Python. This lists the instances by both."""

from operator import attrgetter
from typing import NamedTuple

from sagaops_engine.operating.queries.filters.checking import CHOICES


class Listing(NamedTuple):
    condition: str
    by_filter: set
    by_attribute: set


def list_both_ways(operator, tables):
    instances, now = list(operator.instances()), operator.now()
    marked = {row.instance for row in tables.rows.values() if row.attention}
    key = attrgetter("saga", "correlation_id")
    derived = {
        "active": lambda each: not each.finished,
        "unstarted": lambda each: each.state is None,
        "rolled_back": lambda each: each.state in ("compensated", "cancelled"),
        "overdue": lambda each: each.deadline is not None and each.deadline <= now,
        "unacknowledged": lambda each: key(each) in marked,
    }
    for condition in CHOICES["instances", "is"]:
        holds = derived.get(condition, attrgetter(condition))
        found = operator.instances().having("is", condition).targets()
        yield Listing(condition, set(map(key, found)), set(map(key, filter(holds, instances))))
