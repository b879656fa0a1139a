"""The action `extend`."""

from dataclasses import dataclass
from datetime import datetime

from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.timers import move_deadline, wait_to_make_up
from sagaops_engine.errors import InputError
from sagaops_engine.operating.actions.base import NotApplicable, Verdict
from sagaops_engine.operating.actions.on_instances import InstanceAction, require_unchanged, require_unfinished
from sagaops_engine.operating.shared.command_lines import option
from sagaops_engine.operating.shared.session import checked_seconds
from sagaops_engine.operating.shared.targets import Target
from sagaops_engine.operating.shared.wording import exact_span, moment, span
from sagaops_engine.store.operating.audit_trail import OutcomeRule
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.values.masking import Masker
from sagaops_engine.values.times import LONGEST_SECONDS, SECOND, Duration, Micros, from_datetime, to_datetime, to_micros


@dataclass(frozen=True)
class Extend(InstanceAction):
    """Moves the deadline of an instance's state to a later time."""

    by: Duration | None = None
    """Counted from the deadline, or from now if that has passed."""
    until: datetime | None = None

    is_final, is_on_whole_instance = False, True
    outcome_rule = OutcomeRule(needs_worker="never")

    def __post_init__(self) -> None:
        if (self.by is None) == (self.until is None):
            raise InputError("extend takes either by or until.")
        if self.by is None and not (isinstance(self.until, datetime) and self.until.utcoffset() is not None):
            raise InputError(f"until takes a datetime with a time zone, not {self.until!r:.60}.")
        if self.by is not None and not self._extra_time:
            raise InputError("The extension must be more than zero.")

    @property
    def _extra_time(self) -> Micros:
        return 0 if self.by is None else to_micros(checked_seconds(self.by, "The extension"))

    @property
    def adds_up(self) -> bool:
        return self.by is not None

    def intervene(self, snapshot: Snapshot, target: Target, instance: Instance) -> Verdict:
        require_unfinished(instance)
        if (timer := instance.timer) is None or (old := timer.detail.deadline) is None:
            raise NotApplicable("It has no deadline.")
        condition, now = require_unchanged(target, instance, f"{timer.id} {old}"), snapshot.now
        old += wait_to_make_up(instance, now)
        new = from_datetime(self.until) if self.until else max(old, now) + self._extra_time
        _require_later(old, new, now)
        move_deadline(instance, new, now)
        timer.detail.is_fixed |= self.until is not None
        state = snapshot.current_name(instance.saga, instance.state or "")
        effect = f"Its deadline in {state} {self._change(old, new, now)}."
        particulars = f"The new one is {moment(new, now)}." if self.until is None else None
        return Verdict(target, None, condition, timer, effect, particulars=particulars)

    def _change(self, old: Micros, new: Micros, now: Micros) -> str:
        if self.until:
            return f"moves to {to_datetime(new):%Y-%m-%d %H:%M:%S} UTC"
        return f"moves by {span(new - old)}" if old > now else f"has passed, and moves to {span(new - now)} from now"

    def command_options(self, masker: Masker) -> list[str]:
        return option("--until", self.until.isoformat()) if self.until else option("--by", exact_span(self._extra_time))

    def audit_detail(self) -> str | None:
        return f"until {self.until.isoformat()}" if self.until else f"by {exact_span(self._extra_time)}"


def _require_later(old: Micros, new: Micros, now: Micros) -> None:
    if new <= now:
        raise NotApplicable("That time has passed.")
    if new <= old:
        raise NotApplicable("Its deadline is that late already.")
    if new > now + LONGEST_SECONDS * SECOND:
        raise NotApplicable("That is more than 1,000 years from now.")
