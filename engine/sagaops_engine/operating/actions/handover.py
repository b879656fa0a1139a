"""The actions `mute` and `note`, which change only what operators are shown."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from sagaops_engine.errors import InputError
from sagaops_engine.operating.actions.base import Forecast, GroupAction, TargetAction, Verdict
from sagaops_engine.operating.shared.command_lines import option
from sagaops_engine.operating.shared.session import checked_seconds
from sagaops_engine.operating.shared.targets import Target
from sagaops_engine.operating.shared.wording import exact_span, moment, span
from sagaops_engine.store.operating import handover, reading
from sagaops_engine.store.operating.audit_trail import OutcomeRule
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.values.masking import Masker
from sagaops_engine.values.times import SECOND, Duration, Micros, to_micros

_LONGEST_MUTE = 90 * 86400 * SECOND
_LONGEST_NOTE = 2000


@dataclass(frozen=True)
class MuteGroup(GroupAction):
    """Keeps a failure group out of `health` and of what needs attention."""

    duration: Duration | None = None
    """None ends a mute."""

    is_final = False

    def __post_init__(self) -> None:
        if self.duration is not None and not SECOND <= self._length <= _LONGEST_MUTE:
            raise InputError("The length of a mute must be from one second to 90 days.")

    @property
    def _length(self) -> Micros:
        return to_micros(checked_seconds(self.duration or 0, "The length of a mute"))

    @property
    def needs_failing_rows(self) -> bool:
        return self.duration is not None

    def refusal(self, snapshot: Snapshot, group: str) -> str | None:
        return None if self.duration or group in handover.muted_until(snapshot) else f"{group} is not muted."

    def forecast(self, snapshot: Snapshot, group: str) -> Forecast:
        if self.duration is None:
            return Forecast("It counts in health, and needs attention, again.")
        return Forecast(
            f"Until {moment(snapshot.now + self._length, snapshot.now)} it is left out of health and of what needs "
            "attention, with any rows that join it. It is still listed, and its rows still retry or wait."
        )

    def apply(self, snapshot: Snapshot, group: str) -> None:
        if self.duration is None:
            handover.unmute(snapshot, group)
        else:
            handover.mute(snapshot, group, snapshot.now + self._length)

    def command_options(self, masker: Masker) -> list[str]:
        return ["--off"] if self.duration is None else option("--for", exact_span(self._length))

    def audit_detail(self) -> str | None:
        return "off" if self.duration is None else f"for {span(self._length)}"


class NoteOnGroup(GroupAction):
    is_final, needed_reason = False, "the note's text"

    def forecast(self, snapshot: Snapshot, group: str) -> Forecast:
        return Forecast("The note is shown with the group, and with each instance that fails in it.")

    def apply(self, snapshot: Snapshot, group: str) -> None:
        if not (self.reason or "").strip():
            raise InputError("A note needs its text.")


@dataclass(frozen=True)
class NoteOnInstance(TargetAction):
    """Its reason is the note, so its entry in the audit trail is all that it writes."""

    is_final, is_on_whole_instance, for_group = False, True, NoteOnGroup
    outcome_rule, comes = OutcomeRule(needs_worker="never"), "after_row"
    needed_reason = NoteOnGroup.needed_reason
    why_reason_is_needed = "A note's text is its reason"

    def __post_init__(self) -> None:
        if len(self.reason or "") > _LONGEST_NOTE:
            raise InputError(f"A note has at most {_LONGEST_NOTE:,} characters.")

    def decide(self, snapshot: Snapshot, targets: Sequence[Target], for_real: bool) -> list[Verdict]:
        if for_real:
            self.require_reason()
        owners = reading.sagas_with_ids(snapshot, [each.correlation_id for each in targets if each.correlation_id])
        return [  # With a row's id, the note would pass for the next action on that row.
            Verdict(replace(each, row_id=None), effect="The note is shown wherever the instance is.", needs_reason=True)
            if each.saga in snapshot.workflows and each.saga in owners.get(each.correlation_id, ())
            else Verdict(each, "It is no instance of a saga or process manager. Put the note on its failure group.")
            for each in targets
        ]
