"""Runs a worker for as long as an ASGI application's lifespan."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

from sagaops import App, Saga, Worker
from sagaops_engine.runtime.reporting import log
from sagaops_engine.runtime.worker import DEFAULT_CONCURRENCY


@asynccontextmanager
async def running_worker(
    app: App,
    concurrency: int = DEFAULT_CONCURRENCY,
    *,
    sagas: Iterable[str | type[Saga]] | None = None,
    maintenance: bool = True,
) -> AsyncIterator[Worker]:
    """Fails at once if the ledger cannot be used. On the way out, running steps commit. The loop is never blocked."""
    worker = app.worker(concurrency, sagas=sagas, maintenance=maintenance)
    await asyncio.to_thread(app.database.check)
    thread = ThreadPoolExecutor(1, "sagaops-worker")
    working = asyncio.wrap_future(thread.submit(_work, worker))
    try:
        yield worker
    finally:
        worker.stop()
        thread.shutdown(wait=False)
        await working


def _work(worker: Worker) -> None:
    try:
        worker.work()
    except BaseException:
        log.exception("The worker has stopped, and the web application goes on without it")
        raise
