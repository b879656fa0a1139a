"""Absurd on PostgreSQL. `absurdctl` (which calls `psql`) installs its bundled schema."""

import asyncio
import subprocess
from collections.abc import Sequence
from functools import partial

import harness
from absurd_sdk import AsyncAbsurd, AsyncTaskContext
from harness import CHARGE, EVENTS, REFUND, RELEASE, RESERVE, SHIP, STEPS, StepFailed, step
from psycopg import AsyncConnection

QUEUE = "orders"


async def order(saga: int, ctx: AsyncTaskContext) -> str:
    await ctx.step("reserve", partial(step, saga, RESERVE))
    await ctx.await_event(f"{EVENTS[1]}:{saga}")
    await ctx.step("charge", partial(step, saga, CHARGE))
    await ctx.await_event(f"{EVENTS[2]}:{saga}")
    try:
        await ctx.step("ship", partial(step, saga, SHIP))
    except StepFailed:
        await ctx.step("refund", partial(step, saga, REFUND))
        await ctx.step("release", partial(step, saga, RELEASE))
        return "compensated"
    return "completed"


async def sequence(saga: int, ctx: AsyncTaskContext) -> str:
    for index in STEPS:
        await ctx.step(f"step-{index}", partial(step, saga, index, may_fail=False))
    return "completed"


class Absurd(harness.Peer):
    name = "absurd"
    tuning = {
        "workers": 2,
        "publishers": 8,
        "connections": 2,  # worker loops per process; the SDK gives each one connection
        "concurrency": 50,
        "poll": 0.01,
    }

    async def open(self) -> None:
        init = ["absurdctl", "init", "-d", self.url]
        await asyncio.to_thread(subprocess.run, init, check=True, capture_output=True)
        lanes = range(self.cfg["publishers"])
        self.conns = [await AsyncConnection.connect(self.url, autocommit=True) for _ in lanes]
        self.apps = [AsyncAbsurd(conn, QUEUE) for conn in self.conns]
        await self.apps[0].create_queue()

    async def publish(self, lane: int, saga: int, event: int) -> None:
        if event == 0:
            await self.apps[lane].spawn("order", saga, queue=QUEUE)
        else:
            await self.apps[lane].emit_event(f"{EVENTS[event]}:{saga}", {"saga": saga})

    async def publish_batch(self, sagas: Sequence[int], event: int) -> None:
        async with self.conns[0].transaction():  # no batch API: share one commit
            for saga in sagas:
                await self.publish(0, saga, event)

    async def work(self) -> None:
        async with asyncio.TaskGroup() as group:
            for _ in range(self.cfg["connections"]):
                app = AsyncAbsurd(self.url, QUEUE)
                app.register_task("order")(sequence if self.is_sequence else order)
                concurrency, poll = self.cfg["concurrency"], self.cfg["poll"]
                group.create_task(app.start_worker(concurrency=concurrency, poll_interval=poll))

    async def finished(self) -> tuple[int, int]:
        cursor = await self.conns[0].execute(
            f"SELECT completed_payload, count(*) FROM absurd.t_{QUEUE} WHERE state = 'completed' GROUP BY 1"
        )
        counts: dict[str, int] = dict(await cursor.fetchall())
        return counts.get("completed", 0), counts.get("compensated", 0)

    def list_command(self) -> list[str]:
        return ["absurdctl", "list-tasks", "-d", self.url, "--queue", QUEUE, "--limit", "50"]

    async def close(self) -> None:
        for conn in self.conns:
            await conn.close()


if __name__ == "__main__":
    harness.main(Absurd)
