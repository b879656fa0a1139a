"""A payment provider on a loopback port, which records each call, and a shop whose workers call it.

The provider has a process of its own, so that a busy test does not delay its reading of the clock.
"""

import asyncio
import json
import socket
import time
from typing import NamedTuple

from sagaops import FAIL, App, RetryPolicy, Saga, Service, during, on_entry, start_with


class ProviderCall(NamedTuple):
    order: str
    at: float
    at_once: int
    """The calls that were open, with this one."""
    was_served: bool


def serve(listener):
    asyncio.run(_serve(listener))


async def _serve(listener):
    calls, open_calls, is_up, seconds = [], 0, True, 0.0

    async def answer(reader, writer):
        nonlocal open_calls, is_up, seconds
        verb, _, argument = (await reader.readline()).decode().strip().partition(" ")
        if verb == "charge":
            calls.append((argument, time.monotonic(), open_calls + 1, is_up))
            if is_up:
                open_calls += 1
                try:
                    await asyncio.wait_for(reader.read(), seconds)  # It returns only if the caller dies.
                except TimeoutError:
                    writer.write(b"true")
                finally:
                    open_calls -= 1
        else:
            is_up, seconds = json.loads(argument) if verb == "set" else (is_up, seconds)
            writer.write(json.dumps(calls if verb == "calls" else True).encode())
        writer.close()

    await (await asyncio.start_server(answer, sock=listener, backlog=1024)).serve_forever()


class Provider(NamedTuple):
    port: int

    def ask(self, request):
        with socket.create_connection(("127.0.0.1", self.port), timeout=60) as connection:
            connection.sendall(f"{request}\n".encode())
            if answer := connection.makefile("rb").read():
                return json.loads(answer)
        raise ConnectionResetError("the provider hung up")

    def set(self, *, is_up=True, seconds=0.0):
        """`seconds` is how long a call takes."""
        self.ask(f"set {json.dumps([is_up, seconds])}")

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
