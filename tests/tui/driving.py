"""Drives the console without a terminal. The screenshots and the benchmark use it too."""

import asyncio
import time
from contextlib import asynccontextmanager

from textual import events
from textual.keys import _character_to_key

from sagaops.tui import ConsoleApp
from sagaops.tui.lanes import lanes_within

NEVER = 3600


class Driver:
    """Keys go in, and the text of the screen comes out."""

    def __init__(self, pilot):
        self.pilot, self.app = pilot, pilot.app

    @property
    def view(self):
        return self.app.main.view

    @property
    def lines(self):
        return [strip.text.rstrip() for strip in self.app.screen._compositor.render_strips()]

    @property
    def screen(self):
        return "\n".join(self.lines)

    @property
    def prose(self):
        """The screen without its borders and line breaks, so that a wrapped sentence can be found."""
        return " ".join(self.screen.replace("│", " ").split())

    @property
    def cursor(self):
        """The rest of the line that the pointer is on."""
        return next(line for line in self.lines if "▌" in line).partition("▌")[2].strip(" │")

    @property
    def has_dialog(self):
        return self.app.screen is not self.app.main

    def send(self, key):
        """Pilot's own `press` waits for an idle processor, which takes 40 ms or more a key."""
        event = events.Key(_character_to_key(key), key) if len(key) == 1 else events.Key(key, None)
        event.set_sender(self.app)
        self.app.post_message(event)

    async def press(self, *keys, settle=True):
        for key in keys:
            self.send(key)
            await (self.settle() if settle else self.drain())

    async def type(self, text):
        await self.press(*text, settle=False)
        await self.settle()

    async def filter(self, text):
        await self.press("/", "ctrl+u", settle=False)
        await self.type(text)
        await self.press("enter")

    async def click(self, text, **options):
        y, line = next((y, line) for y, line in enumerate(self.lines) if text in line)
        await self.pilot.click(offset=(line.index(text), y), **options)
        await self.settle()

    async def drain(self):
        """Returns when every message has been handled and the screen is drawn."""
        calm = 0
        while calm < 3:
            await asyncio.sleep(0.003)
            screen = self.app.screen
            nodes = [self.app, *self.app.main.walk_children(with_self=True), *screen.walk_children(with_self=True)]
            is_stale = screen._layout_required or screen._dirty_widgets or screen._callbacks
            has_mail = any(node.message_queue_size or node._next_callbacks for node in nodes)
            calm = 0 if is_stale or has_mail or not all(node.is_mounted for node in nodes[1:]) else calm + 1

    async def settle(self):
        """Returns when every question has been answered too."""
        await self.until(lambda: not any(lane.busy for each in self.app.screen_stack for lane in lanes_within(each)))

    async def until(self, condition, seconds=30):
        deadline = time.monotonic() + seconds
        await self.drain()
        while not condition():
            assert time.monotonic() < deadline, f"the condition never came true:\n{self.screen}"
            await self.drain()

    async def sees(self, text):
        await self.until(lambda: text in self.prose)


@asynccontextmanager
async def opened(operator, size=(80, 24), refresh_seconds=NEVER, **options):
    app = ConsoleApp(operator, refresh_seconds=refresh_seconds, **options)
    async with app.run_test(size=size, notifications=True) as pilot:
        driver = Driver(pilot)
        await driver.settle()
        yield driver
