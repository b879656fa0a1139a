"""sagaops on PostgreSQL or SQLite, with plain `def` steps and default settings."""

import asyncio
from collections.abc import Sequence

import harness
import sqlalchemy.dialects.postgresql  # noqa: F401  Like the peers' drivers, it is loaded before the clock starts.
from harness import CHARGE, EVENTS, REFUND, RELEASE, RESERVE, SHIP, STEPS, StepFailed, step_sync

from sagaops import App, Saga, compensation, during, on_entry, start_with


class Order(Saga):
    correlate_by = "saga"
    finish_with = "completed"

    @start_with(EVENTS[0], compensate="release")
    def reserve(self, payload):
        self.context["reserve"] = step_sync(payload["saga"], RESERVE)

    @during("awaiting_payment", on=EVENTS[1], compensate="refund")
    def charge(self, payload):
        self.context["charge"] = step_sync(payload["saga"], CHARGE)

    @during("awaiting_shipment", on=EVENTS[2])
    def ship(self, payload):
        try:
            self.context["ship"] = step_sync(payload["saga"], SHIP)
        except StepFailed:
            self.fail("no carrier")

    @compensation
    def refund(self):
        self.context["refund"] = step_sync(int(self.correlation_id), REFUND)

    @compensation
    def release(self):
        self.context["release"] = step_sync(int(self.correlation_id), RELEASE)


def _sequence_saga() -> type[Saga]:
    def start(self, payload):
        self.context["0"] = step_sync(payload["saga"], STEPS[0], may_fail=False)

    def entry_step(index):
        def run(self):
            self.context[str(index)] = step_sync(int(self.correlation_id), index, may_fail=False)

        return on_entry(f"state_{index}")(run)

    steps = {"start": start_with(EVENTS[0])(start), **{f"step_{index}": entry_step(index) for index in STEPS[1:]}}
    return type("InSequence", (Saga,), {"correlate_by": "saga", "finish_with": "completed", **steps})


class Sagaops(harness.Peer):
    name = "sagaops"
    tuning = {"workers": 1, "publishers": 8}

    def _new_app(self) -> App:
        return App(self.url, [_sequence_saga() if self.is_sequence else Order])

    async def open(self) -> None:
        self.app = self._new_app()
        await asyncio.to_thread(self.app.migrate)

    async def publish(self, lane: int, saga: int, event: int) -> None:
        await self.app.publish_async(EVENTS[event], {"saga": saga})

    async def publish_batch(self, sagas: Sequence[int], event: int) -> None:
        self.app.publish_many((EVENTS[event], {"saga": saga}) for saga in sagas)

    async def work(self) -> None:
        self._new_app().worker().run()

    async def finished(self) -> tuple[int, int]:
        orders = self.app.instances(self.app.sagas[0])
        return orders.in_state("completed").count(), orders.in_state("compensated").count()

    def list_command(self) -> list[str]:
        return ["sagaops", "--db", self.url, "list", "--limit", "50"]

    async def close(self) -> None:
        self.app.close()


if __name__ == "__main__":
    harness.main(Sagaops)
