"""The actions as methods of instances and rows."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

from sagaops_engine.operating.actions.base import ActionResult
from sagaops_engine.operating.actions.performing import act_on_one
from sagaops_engine.operating.actions.registry import Action
from sagaops_engine.operating.actions.resolve import DoubtAnswer
from sagaops_engine.operating.shared.session import OperatorSession
from sagaops_engine.operating.shared.targets import Target
from sagaops_engine.values.times import Duration


class Actable:
    """The actions of an instance and of a row. Each looks at the ledger as it is now, not as it was read."""

    __slots__ = ()
    if TYPE_CHECKING:
        _session: OperatorSession

    @property
    def as_target(self) -> Target:
        raise NotImplementedError

    def act(self, action: Action, *, dry_run: bool = False) -> ActionResult:
        return act_on_one(self._session, action, self.as_target, dry_run=dry_run)

    def resume(self, *, payload: object = None, reason: str | None = None) -> ActionResult:
        """Runs the failed row again with its counts cleared, or a row in backoff now."""
        return self.act(Action("resume", reason, payload=payload))

    def retry_stalled(self, reason: str | None = None) -> ActionResult:
        """Offers the parked events to a worker again."""
        return self.act(Action("retry_stalled", reason))

    def compensate(self, reason: str | None = None) -> ActionResult:
        """Undoes the committed steps, and ends in `compensated`."""
        return self.act(Action("compensate", reason))

    def cancel(self, reason: str | None = None) -> ActionResult:
        """Undoes the committed steps, and ends in `cancelled`."""
        return self.act(Action("cancel", reason))

    def skip(self, reason: str | None = None) -> ActionResult:
        """Sets a failed or stalled row aside. For a compensation, `reason` must say how it was done by hand."""
        return self.act(Action("skip", reason))

    def ack(self, reason: str | None = None) -> ActionResult:
        """Takes late, conflicting and uncommitted rows off the list of things to look at."""
        return self.act(Action("ack", reason))

    def replay(self, reason: str | None = None) -> ActionResult:
        """Runs a failed or refused reaction again, or routes an unrouted event anew."""
        return self.act(Action("replay", reason))

    def resolve(
        self, answer: DoubtAnswer, events: Mapping[str, Any] | Iterable[tuple[str, Any]] = (), reason: str | None = None
    ) -> ActionResult:
        """Answers a doubt. `events` are those that a command that happened should have emitted."""
        pairs = tuple(events.items() if isinstance(events, Mapping) else events)
        return self.act(Action("resolve", reason, answer=answer, events=pairs))

    def extend(
        self, by: Duration | None = None, *, until: datetime | None = None, reason: str | None = None
    ) -> ActionResult:
        """Moves its deadline. One that has passed and not fired moves to `by` from now."""
        return self.act(Action("extend", reason, by=by, until=until))

    def edit(
        self, values: Mapping[str, Any] | None = None, *, unset: Sequence[str] = (), reason: str | None = None
    ) -> ActionResult:
        """Changes values in its context, by paths such as `address.postcode`. Its history keeps the old ones."""
        return self.act(Action("edit", reason, values={} if values is None else values, unset=unset))

    def restart(self, replay: Sequence[str] = (), *, reason: str | None = None) -> ActionResult:
        """Runs a rolled-back instance again from its start. It also gets the recorded events named in `replay`."""
        return self.act(Action("restart", reason, replay=replay))

    def add_note(self, text: str) -> ActionResult:
        """Leaves a note on the instance, for whoever looks at it next."""
        return self.act(Action("note", text))

    def erase(self, reason: str | None = None) -> ActionResult:
        """Removes a finished or never-started instance from every table. `warnings` say what others still hold."""
        return self.act(Action("erase", reason))
