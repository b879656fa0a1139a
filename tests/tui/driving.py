"""Drives the console without a terminal. The screenshots and the benchmark use it too."""

import time
import unicodedata
from contextlib import asynccontextmanager
from itertools import groupby

from textual import events
from textual.geometry import Region
from textual.keys import KEY_NAME_REPLACEMENTS

from sagaops.tui import ConsoleApp
from sagaops.tui.background import runners_within

NEVER = 3600


def key_for(character):
    """Textual names a key that is no letter or digit by its character's name in Unicode."""
    name = character if character.isalnum() else unicodedata.name(character).lower().replace("-", "_").replace(" ", "_")
    return KEY_NAME_REPLACEMENTS.get(name, name)


class Driver:
    """Keys go in, and the text of the screen comes out."""

    def __init__(self, pilot):
        self.pilot, self.app = pilot, pilot.app

    @property
    def view(self):
        return self.app.main.view

    @property
    def lines(self):
        return [self._line(y).rstrip() for y in range(self.app.screen.size.height)]

    def _line(self, y):
        """Each run of cells is drawn by the widget that is on top there."""
        screen, text, x = self.app.screen, "", 0
        for (widget, region), cells in groupby(screen.get_widget_at(column, y) for column in range(screen.size.width)):
            width = len(list(cells))
            text += widget.render_lines(Region(x - region.x, y - region.y, width, 1))[0].text
            x += width
        return text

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
        event = events.Key(key_for(key), key) if len(key) == 1 else events.Key(key, None)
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
            await self.pilot.pause(0.002)
            screen = self.app.screen
            nodes = [self.app, *self.app.main.walk_children(with_self=True), *screen.walk_children(with_self=True)]
            has_mail = any(node.message_queue_size for node in nodes)
            calm = 0 if has_mail or not all(node.is_mounted for node in nodes[1:]) else calm + 1

    async def settle(self):
        """Returns when every question has been answered too."""
        await self.until(
            lambda: not any(runner.busy for each in self.app.screen_stack for runner in runners_within(each))
        )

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
