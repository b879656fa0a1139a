"""A TCP proxy on loopback that delays each direction, and counts round trips."""

import asyncio
import multiprocessing
import selectors
import socket
import threading
from collections import deque
from contextlib import contextmanager

from sqlalchemy import make_url


class _End(asyncio.Protocol):
    """One side of a proxied connection. What it receives leaves by the other side, after the delay and in order."""

    def __init__(self, delay):
        self.other = self.transport = None
        self._delay, self._on_the_way = delay, deque()

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        self._on_the_way.append(data)
        asyncio.get_running_loop().call_later(self._delay, self._forward)

    def connection_lost(self, error):
        _End.data_received(self, None)

    def _forward(self):
        if (data := self._on_the_way.popleft()) is None:
            self.other.transport.close()
        elif not self.other.transport.is_closing():
            self.other.transport.write(data)


class _ServerEnd(_End):
    is_asked = False

    def data_received(self, data):
        self.is_asked = False
        super().data_received(data)


class _ClientEnd(_End):
    def __init__(self, delay, round_trips):
        super().__init__(delay)
        self._round_trips = round_trips

    def data_received(self, data):
        if not self.other.is_asked:
            self.other.is_asked = True
            self._round_trips.value += 1
        super().data_received(data)


async def _accept(listener, port, delay, round_trips):
    loop = asyncio.get_running_loop()
    listener.setblocking(False)
    transports = []
    try:
        while True:
            accepted, _ = await loop.sock_accept(listener)
            accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            client, server = _ClientEnd(delay, round_trips), _ServerEnd(delay)
            client.other, server.other = server, client
            await loop.create_connection(lambda end=server: end, "127.0.0.1", port)
            await loop.connect_accepted_socket(lambda end=client: end, accepted)
            transports += [client.transport, server.transport]
    finally:
        for transport in transports:
            transport.abort()


def _serve(listener, port, delay, round_trips, stop):
    async def until_stopped():
        accepting = asyncio.create_task(_accept(listener, port, delay, round_trips))
        await asyncio.to_thread(stop.wait)
        accepting.cancel()

    # epoll would round each delay up to a whole millisecond.
    with asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(selectors.SelectSelector())) as runner:
        runner.run(until_stopped())


class DelayingProxy:
    def __init__(self, port, round_trips):
        self._port, self._round_trips = port, round_trips

    def url_for(self, url):
        return make_url(url).set(port=self._port).render_as_string(hide_password=False)

    def round_trips_of(self, call):
        before = self._round_trips.value
        call()
        return self._round_trips.value - before


@contextmanager
def delaying(port, seconds=0.0):
    """Leads to a server on loopback. With a delay it is a process of its own, so that busy Python cannot add to it."""
    processes = multiprocessing.get_context("spawn")
    round_trips, stop = processes.RawValue("q", 0), processes.Event() if seconds else threading.Event()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        kind = processes.Process if seconds else threading.Thread
        server = kind(target=_serve, args=(listener, port, seconds, round_trips, stop), daemon=True)
        server.start()
        try:
            yield DelayingProxy(listener.getsockname()[1], round_trips)
        finally:
            stop.set()
            server.join()
