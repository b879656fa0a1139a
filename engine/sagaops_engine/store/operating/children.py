"""Finds and counts a parent's children. It reads one record for each child, and none of the rest of the ledger."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, Text, and_, case, cast, false, func, or_, select

from sagaops_engine.decisions.erasure import ERASED
from sagaops_engine.decisions.instances import Instance
from sagaops_engine.definitions.model import CANCELLED, COMPENSATED, COMPENSATING
from sagaops_engine.store.operating.planning import same_instance, unindexed
from sagaops_engine.store.operating.searching import Condition, Lane, Test
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.store.records import INSTANCE_COLUMNS, to_instance
from sagaops_engine.store.schema import children, instances

_child = instances.alias("child")


def _parents_called(snapshot: Snapshot, correlation_id: str) -> list[Instance]:
    query = select(*instances.c[INSTANCE_COLUMNS]).where(instances.c.correlation_id == correlation_id)
    return [each for each in map(to_instance, snapshot.all(query)) if each.progress.children]


def sagas_of_parents_called(snapshot: Snapshot, correlation_id: str) -> list[str]:
    return sorted(each.saga for each in _parents_called(snapshot, correlation_id))


def _names_parent(snapshot: Snapshot, document: ColumnElement[Any], **parts: Any) -> Test:
    """`document` is an instance's progress or the detail of its start. An id that was taken names another parent."""
    return and_(*(snapshot.dialect.json_text(document, ("parent", key)) == value for key, value in parts.items()))


def _places_of(parent: Instance) -> Test:
    return (children.c.parent_id == parent.id) & (children.c.run == parent.progress.run)


def is_child_of(snapshot: Snapshot, document: ColumnElement[Any], parent_id: str) -> Test:
    """Of the newest run of any instance with that correlation id."""
    parents = _parents_called(snapshot, parent_id)
    places = ({"correlation_id": parent_id, "saga": each.saga, "run": str(each.progress.run)} for each in parents)
    return or_(false(), *(_names_parent(snapshot, document, **place) for place in places))


def has_parent_of_saga(snapshot: Snapshot, document: ColumnElement[Any], saga: str) -> Condition:
    return Condition(_names_parent(snapshot, document, saga=saga))


def with_parent(snapshot: Snapshot, parent_id: str) -> Condition:
    def lanes() -> list[Lane]:
        child_id = select(_child.c.id).where(same_instance(_child, children)).correlate(children).scalar_subquery()
        places = or_(false(), *map(_places_of, _parents_called(snapshot, parent_id)))
        return [Lane(snapshot.dialect.is_among(instances.c.id, select(child_id).select_from(children).where(places)))]

    return Condition(is_child_of(snapshot, instances.c.progress, parent_id), lanes, 1)


def count_by_condition(snapshot: Snapshot, parent: Instance, positions: range) -> Sequence[tuple[str, int, int]]:
    """Each condition that these children are in, how many are, and the position of the first."""
    place = {"correlation_id": parent.correlation_id, "saga": parent.saga, "run": str(parent.progress.run)}
    is_its_own = _names_parent(snapshot, _child.c.progress, **place, position=cast(children.c.position, Text))

    def as_child(field: str) -> ColumnElement[Any]:
        return snapshot.dialect.json_text(_child.c.progress, ("run_as_child", field))

    has_run_again = (as_child("parent_id") == str(parent.id)) & (as_child("run") == str(parent.progress.run))
    has_run_again &= as_child("position") == cast(children.c.position, Text)
    condition = case(
        (_child.c.pruned_at.is_not(None), "pruned"),
        (has_run_again, case((as_child("state").in_((COMPENSATED, CANCELLED)), "rolled_back"), else_="finished")),
        (_child.c.state.is_(None) & _child.c.failure_status.is_(None), "unstarted"),
        (is_its_own.is_not(True), "id_taken"),
        (_child.c.failure_status.is_not(None), _child.c.failure_status),
        (_child.c.state == COMPENSATING, "rolling_back"),
        (_child.c.state.in_((COMPENSATED, CANCELLED)), "rolled_back"),
        (_child.c.finished_at.is_not(None), "finished"),
        (_child.c.stalls_at <= snapshot.now, "stalled"),
        else_="active",
    )
    of_child = select(condition).where(same_instance(_child, children)).correlate(children).scalar_subquery()
    without_record = case((children.c.correlation_id == ERASED, "erased"), else_="unstarted")
    each = select(func.coalesce(of_child, without_record).label("condition"), children.c.position)
    among = each.where(_places_of(parent), children.c.position.between(positions.start, positions.stop - 1))
    # The limit keeps planners from copying the lookup into the grouping, and so running it twice.
    found = among.limit(len(positions)).subquery()
    return snapshot.all(select(found.c.condition, func.count(), func.min(found.c.position)).group_by(found.c.condition))


def child_at(snapshot: Snapshot, parent: Instance, position: int) -> tuple[str, str]:
    """Its saga and id."""
    query = select(children.c.saga, children.c.correlation_id)
    saga, correlation_id = snapshot.all(query.where(_places_of(parent), children.c.position == position))[0]
    return saga, correlation_id


def can_be_undone_by_parent(snapshot: Snapshot, child: Instance) -> bool:
    """Whether its topmost ancestor is still open."""
    root = select(instances.c.id).where(instances.c.id == child.root_id, unindexed(instances.c.finished_at).is_(None))
    return child.progress.parent is not None and snapshot.scalar(root) is not None
