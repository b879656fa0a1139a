"""Times `app.wait` with 1 and with 1,000 waiters, against a worker in another process."""

import asyncio
import multiprocessing
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from sagaops import App, Saga, start_with
from tests.benchmarks.ledgers import STORES, print_header, print_row

WORK_SECONDS = 4
IDLE_SECONDS = 2


class Stamp(Saga):
    correlate_by = "id"
    finish_with = "done"

    @start_with("go")
    def go(self, payload):
        self.context["at"] = time.time()


def work(url, ids, ready, go):
    app = App(url, [Stamp])
    ready.set()
    go.wait()
    for each in ids:
        app.publish("go", {"id": each})
        app.drain()
        time.sleep(WORK_SECONDS / len(ids))


def delay(instance):
    """From the end of the step, so its commit is included."""
    return time.time() - instance.context["at"]


async def as_task(app, each):
    return delay(await app.wait_async(Stamp, each, timeout=60))


async def one_at_a_time(app, ids):
    return [await as_task(app, each) for each in ids]


async def as_tasks(app, ids):
    return await asyncio.gather(*(as_task(app, each) for each in ids))


async def as_threads(app, ids):
    with ThreadPoolExecutor(len(ids)) as threads:
        waits = [threads.submit(lambda each: delay(app.wait(Stamp, each, timeout=60)), each) for each in ids]
        return await asyncio.gather(*map(asyncio.wrap_future, waits))


async def measure(url, wait_for, count):
    app, processes = App(url, [Stamp]), multiprocessing.get_context("spawn")
    app.migrate()
    ready, go = processes.Event(), processes.Event()
    worker = processes.Process(target=work, args=(url, range(count), ready, go))
    worker.start()
    ready.wait()
    waiting = asyncio.create_task(wait_for(app, range(count)))
    await asyncio.sleep(1)
    before = time.process_time()
    await asyncio.sleep(IDLE_SECONDS)
    idle = (time.process_time() - before) / IDLE_SECONDS
    go.set()
    delays = await waiting
    worker.join()
    app.close()
    slow = statistics.quantiles(delays, n=100)[98]
    return f"{statistics.median(delays) * 1000:.0f} ms", f"{slow * 1000:.0f} ms", f"{idle:.0%}"


def run(ledgers, only):
    print_header("Waiters", "Ledger", "Median", "99th percentile", "Of a core, while nothing happens")
    cases = (("1", one_at_a_time, 200), ("1,000 tasks", as_tasks, 1000), ("1,000 threads", as_threads, 1000))
    for title, wait_for, count in cases:
        for store in STORES if not only or wait_for.__name__ in only else ():
            with ledgers.empty(store) as url:
                print_row(title, store, *asyncio.run(measure(url, wait_for, count)))
