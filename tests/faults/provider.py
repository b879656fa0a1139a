"""A payment provider on a loopback port, which records each call, and a shop whose workers call it.

The provider has a process of its own, so that a busy test does not delay its reading of the clock.
"""

import asyncio
import json
import socket
import time
from typing import NamedTuple

from sagaops import FAIL, App, RetryPolicy, Saga, Service, during, on_entry, start_with

SECONDS_TO_RESTART = 3
"""After a collapse."""


class ProviderCall(NamedTuple):
    order: str
    at: float
    at_once: int
    """The calls that were open, with this one."""
    was_served: bool


def serve(listener):
    asyncio.run(_serve(listener))


async def _serve(listener):
    await (await asyncio.start_server(_Server().answer, sock=listener, backlog=1024)).serve_forever()


class _Server:
    def __init__(self):
        self.calls, self.collapses, self.open_calls = [], [], set()
        self.is_up, self.seconds, self.capacity = True, 0.0, None

    async def answer(self, reader, writer):
        verb, _, argument = (await reader.readline()).decode().strip().partition(" ")
        if verb == "charge":
            await self._charge(argument, reader, writer)
        elif verb == "set":
            self.is_up, self.seconds, self.capacity = json.loads(argument)
            if not self.is_up:
                self._hang_up_on_all()
            writer.write(b"true")
        else:
            writer.write(json.dumps(self.calls if verb == "calls" else self.collapses).encode())
        writer.close()

    async def _charge(self, order, reader, writer):
        now = time.monotonic()
        call = [order, now, len(self.open_calls) + 1, False]
        self.calls.append(call)
        if not self.is_up or (self.collapses and now < self.collapses[-1] + SECONDS_TO_RESTART):
            return
        if len(self.open_calls) == self.capacity:
            self.collapses.append(now)
            self._hang_up_on_all()
            return
        self.open_calls.add(writer)
        try:
            await asyncio.wait_for(reader.read(), self.seconds)  # It returns only if either side hangs up.
        except TimeoutError:
            if writer in self.open_calls:
                call[-1] = True
                writer.write(b"true")
        finally:
            self.open_calls.discard(writer)

    def _hang_up_on_all(self):
        while self.open_calls:
            self.open_calls.pop().close()


class Provider(NamedTuple):
    port: int

    def ask(self, request):
        with socket.create_connection(("127.0.0.1", self.port), timeout=60) as connection:
            connection.sendall(f"{request}\n".encode())
            if answer := connection.makefile("rb").read():
                return json.loads(answer)
        raise ConnectionResetError("the provider hung up")

    def set(self, *, is_up=True, seconds=0.0, capacity=None):
        """`seconds` is how long a call takes. One call more than `capacity` at once makes it collapse."""
        self.ask(f"set {json.dumps([is_up, seconds, capacity])}")

    def collapses(self):
        return self.ask("collapses")

    def calls(self):
        return [ProviderCall(*each) for each in self.ask("calls")]


def make_shop(url, provider, limits, timeout=3600, **settings):
    stripe = Service("stripe", **limits)

    class Order(Saga):
        correlate_by, finish_with = "id", "done"
        retry_policy = RetryPolicy(base=1, cap=2)

        @start_with("placed")
        def place(self, payload):
            self.context.update(payload)

        @on_entry("charging", uses=stripe)
        def charge(self):
            provider.ask(f"charge {self.correlation_id}:{self.context['currency']}")
            self.publish("paid", {"id": self.correlation_id})

        @during("charging", on="paid", timeout=timeout, on_timeout=FAIL)
        def paid(self, payload):
            pass

    class Signup(Saga):
        correlate_by, finish_with = "id", "done"

        @start_with("signed_up")
        def register(self, payload):
            pass

        @on_entry("greeting")
        def greet(self):
            pass

    return App(url, [Order, Signup], **settings)


def work(url, provider, limits, settings):
    make_shop(url, provider, limits, **settings).worker().run()
