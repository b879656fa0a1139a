"""The targets of an action. They are fixed when the key is pressed, so no refresh can change them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, NoReturn, TypeAlias

from sagaops.display import visible
from sagaops.presenting.labels import shown_id
from sagaops.tui.places import STALLED_SCOPES, Place
from sagaops.tui.styled_text import cut_inside, short_name
from sagaops_engine.errors import InputError
from sagaops_engine.operating import (
    FailureGroup,
    LazySet,
    LedgerRow,
    OperationRecord,
    Operator,
    SagaInstance,
    ServiceStatus,
    Target,
)
from sagaops_engine.values.text import counted

Selectable: TypeAlias = SagaInstance | LedgerRow | FailureGroup | OperationRecord | ServiceStatus


class Selection(NamedTuple):
    name: str
    targets: Callable[[], LazySet[Any] | list[Target]]
    """It may read the ledger."""
    saga: str | None
    """The saga or service that a pause would hold."""
    is_single: bool = False
    noun: str = "instance"
    marked: int = 0
    """How many are marked. The targets leave out those that have since left the list."""
    operation_id: int | None = None
    """Set if the targets are those of an entry in the audit trail."""
    group: str | None = None
    """Set if the targets are the rows of a failure group."""


def of_items(items: Sequence[SagaInstance | LedgerRow]) -> Selection:
    targets, first, sagas = [item.as_target for item in items], items[0], {item.saga for item in items}
    noun = "row" if isinstance(first, LedgerRow) else "instance"
    if len(items) > 1:
        name = counted(len(items), f"marked {noun}")
    elif isinstance(first, LedgerRow):
        name = f"row {first.id} ({visible(first.name, limit=40)})"
    else:
        name = cut_inside(shown_id(first.correlation_id), 50)
    return Selection(name, lambda: targets, first.saga if len(sagas) == 1 else None, len(items) == 1, noun)


def of_item(operator: Operator, item: Selectable) -> Selection:
    match item:
        case FailureGroup():
            rows = operator.rows().having("failure", item.id)
            name = f"all that fail in {short_name(item.name)} with {item.error_type}"
            return Selection(name, lambda: rows, item.saga, noun="row", group=item.id)
        case OperationRecord():
            targets = partial(operator.targets_of, item.id)
            return Selection(f"operation {item.id}", targets, None, noun="row", operation_id=item.id)
        case ServiceStatus():
            return Selection(item.name, _refuse_service, item.name)
    return of_items([item])


def _refuse_service() -> NoReturn:
    raise InputError("A service can only be paused or unpaused.")


def of_place(operator: Operator, place: Place | None) -> Selection | None:
    if place is None:
        return None
    text = STALLED_SCOPES[place.scope] if place.view == "stalled" and place.scope else place.filter
    if not text:
        return None
    everything, noun = (operator.instances(), "instance") if place.view == "instances" else (operator.rows(), "row")
    return Selection(f"all that match {text}", lambda: everything.where(text), place.saga, noun=noun)
