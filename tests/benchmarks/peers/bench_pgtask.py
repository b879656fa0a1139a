"""pgtask, which needs PostgreSQL 17 or later. A signal goes to a task's id, so the publisher remembers those."""

from collections.abc import Sequence
from functools import partial

import harness
import pgtask
from harness import CHARGE, EVENTS, REFUND, RELEASE, RESERVE, SHIP, STEPS, StepFailed, step
from psycopg import AsyncConnection

registry = pgtask.TaskRegistry("bench")


async def _has_shipped(saga: int) -> bool:
    """A step that raises would fail the whole task, so the failure is its result."""
    try:
        await step(saga, SHIP)
    except StepFailed:
        return False
    return True


@registry.task("order")
async def order(task: pgtask.Task, saga: int) -> str:
    async def run(index: int) -> None:
        await task.step(f"step-{index}", partial(step, saga, index))

    await run(RESERVE)
    await task.wait_for_signal("paid", EVENTS[1])
    await run(CHARGE)
    await task.wait_for_signal("dispatched", EVENTS[2])
    has_shipped = await task.step("ship", partial(_has_shipped, saga))
    for compensation in () if has_shipped else (REFUND, RELEASE):
        await run(compensation)
    return "completed" if has_shipped else "compensated"


@registry.task("sequence")
async def sequence(task: pgtask.Task, saga: int) -> str:
    for index in STEPS:
        await task.step(f"step-{index}", partial(step, saga, index, may_fail=False))
    return "completed"


class Pgtask(harness.Peer):
    name = "pgtask"
    tuning = {"workers": 1, "publishers": 8, "connections": 6, "concurrency": 1000}

    async def open(self) -> None:
        self.client = await pgtask.Client.connect(self.url, max_query_connections=self.cfg["publishers"])
        await self.client.migrate()
        self.counter = await AsyncConnection.connect(self.url, autocommit=True)
        self.start = sequence if self.is_sequence else order
        self.task_ids: dict[int, str] = {}

    async def publish(self, lane: int, saga: int, event: int) -> None:
        if event:
            await self.client.emit_signal(self.task_ids[saga], EVENTS[event], {"saga": saga})
        else:
            self.task_ids[saga] = (await self.client.enqueue(self.start.request(saga))).id

    async def publish_batch(self, sagas: Sequence[int], event: int) -> None:
        if event:  # The client has no call for many signals, but the function behind it takes a set.
            signals = "SELECT pgtask.emit_signal(id, %s, 0, '{}') FROM unnest(CAST(%s AS uuid[])) AS id"
            await self.counter.execute(signals, [EVENTS[event], [self.task_ids[saga] for saga in sagas]])
        else:
            handles = await self.client.enqueue_many([self.start.request(saga) for saga in sagas])
            self.task_ids |= {saga: handle.id for saga, handle in zip(sagas, handles, strict=True)}

    async def work(self) -> None:
        slots, connections = self.cfg["concurrency"], self.cfg["connections"]
        await pgtask.Worker(self.url, registry, concurrency=slots, max_query_connections=connections).run()

    async def finished(self) -> tuple[int, int]:
        ending_as = "count(*) FILTER (WHERE result = '\"{}\"')".format
        counts = f"SELECT {ending_as('completed')}, {ending_as('compensated')} FROM pgtask.tasks"
        return await (await self.counter.execute(counts)).fetchone()

    def list_command(self) -> list[str]:
        raise SystemExit("pgtask's Python package has no list command")

    async def close(self) -> None:
        await self.counter.close()


if __name__ == "__main__":
    harness.main(Pgtask)
