"""Sends several statements to PostgreSQL in one round trip, with libpq's pipeline mode.

`psycopg.Connection.pipeline` writes each statement to the socket by itself. A process that froze between two of them
would keep its locks, since the server's idle timeout runs only after a sync. Here they leave together, with one.
"""

import asyncio
import selectors
from collections.abc import Callable, Generator, Sequence
from contextlib import closing, suppress
from typing import Any

import psycopg
from psycopg.adapt import Transformer
from psycopg.pq import ExecStatus

from sagaops_engine.store.dialects import OnRows
from sagaops_engine.store.dialects.watchdog import Watch

# The default selector would keep a file open for each connection.
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)
_MOST_PREPARED = 250


class PostgresPipeline:
    """The statements that wait to be sent on one connection. With `prepares`, the server keeps their plans."""

    def __init__(self, driver: Any, watch: Watch, *, prepares: bool) -> None:
        self._pgconn, self._watch, self._prepares = driver.pgconn, watch, prepares
        self._encoding: str = driver.info.encoding
        self._transformer = Transformer(driver)
        self._prepared: dict[str, bytes] = {}
        self._next_name = 0
        self._selector = _Selector()
        self._socket = self._selector.register(self._pgconn.socket, selectors.EVENT_READ).fd
        self._waiting: list[tuple[str, Sequence[Any], OnRows | None]] = []
        self._readers: list[Callable[[Any], None] | None] = []
        """For each result to come, the function that reads it."""
        self._syncs_to_come = 0
        self._being_prepared: dict[str, bytes] = {}

    @property
    def is_empty(self) -> bool:
        return not (self._waiting or self._syncs_to_come)

    @property
    def has_input(self) -> bool:
        """Whether the server has sent anything that has not been read."""
        return bool(self._selector.select(0))

    def add(self, sql: str, values: Sequence[Any] = (), on_rows: OnRows | None = None) -> None:
        self._waiting.append((sql, values, on_rows))

    def send_ahead(self) -> None:
        """Sends all that waits, so that the server works on it meanwhile. `flush` reads the answers.

        It needs an open transaction, in which an error fails the later statements too.
        """
        self._run(self._exchange(reads=False))

    def flush(self) -> None:
        """Sends all that waits, and reads the answers. After an error the server skips the rest, and this raises it."""
        if not self.is_empty:
            self._run(self._exchange())

    async def flush_async(self) -> None:
        with closing(self._exchange()) as waits:
            for has_output in waits:
                await self._wait_on_loop(has_output)

    def discard(self) -> None:
        """Drops what waits, and the answers to what was sent ahead, so that the transaction can be rolled back."""
        self._waiting.clear()
        with suppress(psycopg.Error):
            self.flush()

    def _run(self, exchange: Generator[bool, None, None]) -> None:
        with closing(exchange):
            for has_output in exchange:
                self._wait(has_output)

    def _exchange(self, *, reads: bool = True) -> Generator[bool, None, None]:
        """It yields whenever it must wait for the socket, and says whether it still has output to send."""
        self._watch.count_statement()
        try:
            yield from self._send()
            if not reads:
                return
            results = yield from self._receive()
        except BaseException:  # Such as Ctrl-C. Answers may still be on their way, so the connection is of no more use.
            self._syncs_to_come = 0
            self._watch.shut_down()
            self._pgconn.finish()
            raise
        readers, self._readers, self._being_prepared = self._readers, [], {}
        for read, result in zip(readers, results, strict=True):
            if result.status == ExecStatus.FATAL_ERROR:
                raise psycopg.errors.error_from_result(result, self._encoding)
            if read:
                read(result)

    def _send(self) -> Generator[bool, None, None]:
        pgconn, encoding = self._pgconn, self._encoding
        statements, self._waiting = self._waiting, []
        pgconn.enter_pipeline_mode()
        for sql, values, on_rows in statements:
            parameters = [None if value is None else str(value).encode(encoding) for value in values]
            name = self._prepared.get(sql) or self._being_prepared.get(sql)
            if name is None and self._prepares and len(self._prepared) < _MOST_PREPARED:
                self._next_name += 1
                self._being_prepared[sql] = name = b"sagaops_%d" % self._next_name
                pgconn.send_prepare(name, sql.encode(encoding))
                self._readers.append(self._remember(sql, name))
            if name is None:
                pgconn.send_query_params(sql.encode(encoding), parameters)
            else:
                pgconn.send_query_prepared(name, parameters)
            self._readers.append(on_rows and self._read_rows(on_rows))
        pgconn.pipeline_sync()
        self._syncs_to_come += 1
        # The server may stop reading until its answers have been read, so both directions are served.
        while pgconn.flush():
            yield True
            pgconn.consume_input()

    def _remember(self, sql: str, name: bytes) -> Callable[[Any], None]:
        """A statement counts as prepared only once the server has said so."""
        return lambda _: self._prepared.update({sql: name})

    def _read_rows(self, on_rows: OnRows) -> Callable[[Any], None]:
        def read(result: Any) -> None:
            self._transformer.set_pgresult(result)
            rows = self._transformer.load_rows(0, result.ntuples, tuple)
            self._transformer.set_pgresult(None)
            on_rows(rows)

        return read

    def _receive(self) -> Generator[bool, None, list[Any]]:
        pgconn = self._pgconn
        results: list[Any] = []
        while self._syncs_to_come:
            while pgconn.is_busy():
                yield False
                pgconn.consume_input()
            result = pgconn.get_result()
            if result is None:  # It ends each statement's results.
                if pgconn.status == psycopg.pq.ConnStatus.BAD:
                    raise psycopg.OperationalError("the connection is lost")
            elif result.status == ExecStatus.PIPELINE_SYNC:
                self._syncs_to_come -= 1
            else:
                results.append(result)
        pgconn.exit_pipeline_mode()
        return results

    def _wait(self, has_output: bool) -> None:
        if has_output:
            self._selector.modify(self._socket, selectors.EVENT_READ | selectors.EVENT_WRITE)
        self._selector.select()
        if has_output:
            self._selector.modify(self._socket, selectors.EVENT_READ)

    async def _wait_on_loop(self, has_output: bool) -> None:
        loop, is_ready = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(self._socket, is_ready.set)
        if has_output:
            loop.add_writer(self._socket, is_ready.set)
        try:
            await is_ready.wait()
        finally:
            loop.remove_reader(self._socket)
            if has_output:
                loop.remove_writer(self._socket)
