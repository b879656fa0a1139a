"""Runs a worker for as long as an ASGI application's lifespan."""

import asyncio
import signal
from collections.abc import AsyncIterator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from typing import Any

from sagaops import App, LedgerUnavailableError, Saga, Worker, WorkerStuckError
from sagaops_engine.runtime.reporting import log
from sagaops_engine.values.times import Duration


@asynccontextmanager
async def running_worker(
    app: App,
    concurrency: int | None = None,
    *,
    sagas: Iterable[str | type[Saga[Any]]] | None = None,
    maintenance: bool = True,
    grace: Duration | None = None,
) -> AsyncIterator[Worker]:
    """Takes the arguments of `App.worker`. On the way out, running steps commit. The loop is never blocked.

    It fails at once if the ledger's tables are wrong, or if the app's lifespan raises. For a database that is away, the
    worker waits in the background. If too many steps hang, it has the server shut down, to be started anew.
    """
    worker = app.worker(concurrency, sagas=sagas, maintenance=maintenance, grace=grace)
    started: Future[None] = Future()
    started.set_running_or_notify_cancel()
    worker.on_started = lambda: started.set_result(None)
    waits_for_lifespan = False
    with suppress(LedgerUnavailableError):
        await asyncio.to_thread(app.database.check)
        waits_for_lifespan = app.settings.lifespan is not None
    thread = ThreadPoolExecutor(1, "sagaops-worker")
    working = asyncio.wrap_future(thread.submit(_work, worker))
    try:
        if waits_for_lifespan:
            await asyncio.wait([working, asyncio.wrap_future(started)], return_when=asyncio.FIRST_COMPLETED)
            if working.done():
                working.result()
        yield worker
    finally:
        worker.stop()
        thread.shutdown(wait=False)
        await working


def _work(worker: Worker) -> None:
    try:
        worker.run()
    except WorkerStuckError as error:
        # Only a new process frees what the steps hold. The server finishes its requests first.
        log.error("%s The web server is asked to shut down, for its supervisor to start it again.", error)
        signal.raise_signal(signal.SIGTERM)
        raise
    except BaseException:
        log.exception("The worker has stopped, and the web application goes on without it")
        raise
