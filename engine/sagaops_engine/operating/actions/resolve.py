"""The action `resolve`, which answers whether a command in doubt happened."""

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, get_args

from sagaops_engine.decisions import interventions
from sagaops_engine.decisions.instances import Instance
from sagaops_engine.decisions.rows import Resolution, Row, Status
from sagaops_engine.errors import InputError, suggestion
from sagaops_engine.operating.actions.base import Forecast
from sagaops_engine.operating.actions.on_instances import RowAction
from sagaops_engine.operating.shared.command_lines import option
from sagaops_engine.operating.shared.wording import listed
from sagaops_engine.store.operating.audit_trail import OutcomeRule
from sagaops_engine.store.operating.snapshot import Snapshot
from sagaops_engine.values import documents
from sagaops_engine.values.masking import Masker
from sagaops_engine.values.text import to_name
from sagaops_engine.values.times import Micros

DoubtAnswer: TypeAlias = Literal["happened", "not_happened", "run_again"]


@dataclass(frozen=True)
class Resolve(RowAction):
    answer: DoubtAnswer | None = None
    events: tuple[tuple[str, Any], ...] = ()
    """For the answer `happened`: the name and payload of each event to emit."""

    is_final, takes_doubts = True, True
    outcome_rule = OutcomeRule(runs_row_again=True)
    no_row = "It has no command in doubt."

    def __post_init__(self) -> None:
        if self.answer not in get_args(DoubtAnswer):
            raise InputError(f"resolve needs an answer: {', '.join(get_args(DoubtAnswer))}.")
        if self.events and self.answer != "happened":
            raise InputError("Only a command that happened has events to emit.")
        self._stored_events()  # One that cannot be stored is refused before any target is read.

    def _stored_events(self) -> tuple[tuple[str, str], ...]:
        return tuple(
            (to_name(name, "An event's name"), documents.encode(data, "payload")) for name, data in self.events
        )

    def refusal(self, instance: Instance, row: Row, now: Micros) -> str | None:
        return None if row.status == Status.IN_DOUBT else self.no_row

    def condition(self, row: Row) -> str:
        """An answer is about one try, and the next try may have happened."""
        tries = row.detail.tries
        return f"{row.id} {len(tries)} {tries[-1].at}" if tries else super().condition(row)

    def forecast(self, snapshot: Snapshot, instance: Instance, row: Row) -> Forecast:
        if self.answer == "run_again" and instance.request and not instance.must_finish:
            effect = f"The queued request to {instance.request.name} it goes first, so {row.name} does not run again."
            return Forecast(effect, ("If it did happen, it will not be undone.",))
        if self.answer == "run_again":
            return Forecast(f"{row.name} runs again.", ("If it did happen the first time, it now happens twice.",))
        if self.answer == "not_happened":
            return Forecast(f"{row.name} counts as refused.")
        emits, given = snapshot.outline(row.name).emits, [name for name, _ in self.events]
        for event in given:
            if event not in emits:
                raise InputError(f"{row.name} does not emit {event!r}. {suggestion(event, emits)}")
        effect = f"{row.name} counts as done, and emits {listed(given)}."
        if given or not emits:
            return Forecast(effect)
        unsent = f"It can emit {listed(emits, 'or')}, and no event was given."
        return Forecast(effect, (f"{unsent} Whatever waits for one will go on waiting.",))

    def apply(self, instance: Instance, row: Row, now: Micros) -> None:
        resolution = Resolution(self.answer == "happened", self._stored_events(), self.stored_reason)
        interventions.resolve(instance, row, now, None if self.answer == "run_again" else resolution)

    def command_options(self, masker: Masker) -> list[str]:
        words = [f"--{self.answer}".replace("_", "-")]
        for event, payload in self._stored_events():
            words += option("--emit", f"{event}={masker.typed_text(payload)}")
        return words

    def audit_detail(self) -> str | None:
        return self.answer and self.answer.replace("_", " ")
