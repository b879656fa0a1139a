"""Makes the pictures in this folder from the demos. From the project's root: python -m screenshots.make"""

import asyncio
import os
import re
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from sagaops import demo
from sagaops_engine.operating import Operator
from tests.tui.driving import opened

FOLDER = Path(__file__).parent.absolute()
FONTS = '"Fira Code", "DejaVu Sans Mono", Menlo, Consolas, monospace'
USUAL, WIDE, SMALL = (120, 36), (160, 40), (80, 24)
FIND = ("/", *"ORDER-42", "enter")

PICTURES = {
    "shop": {
        "overview": (USUAL, ()),
        "failures": (USUAL, ("enter",)),
        "instances": (WIDE, ("2", "/", *"state:awaiting_payment idle:>10m", "enter", *"jjjjjj")),
        "graph": ((100, 52), ("6",)),
        "resume": (SMALL, ("enter", "r", *"the gateway is back", "tab", "5", "enter")),
        "small-light": (SMALL, ("T", *FIND)),
    },
    "banking": {"reactions": (USUAL, ("8", "]", "]", "j", "right"))},
    "travel": {"outage": (USUAL, ())},
}


def to_svg(driver):
    """Textual's picture, in the reader's own fonts and without ligatures."""
    svg = driver.app.export_screenshot(title="sagaops tui", simplify=True)
    svg = re.sub(r"\s*(@font-face \{.*?\}|<!--.*?-->)", "", svg, flags=re.DOTALL)
    svg = svg.replace("font-variant-east-asian: full-width;", "font-variant-ligatures: none;")
    svg = re.sub(r"terminal-\d+", "t", svg).replace("&#160;", " ").replace("<svg ", '<svg xml:space="preserve" ', 1)
    # Some renderers ignore textLength. At this size Fira Code is exactly as wide as Textual's grid.
    svg = svg.replace("font-size: 20px;", "font-size: 19.825px; white-space: pre;")
    return svg.replace("font-family: Fira Code, monospace;", f"font-family: {FONTS};")


async def take(database, size, keys):
    with Operator(database, mask=True, actor="you") as operator:
        async with opened(operator, size) as driver:
            await driver.press(*keys)
            return to_svg(driver)


@contextmanager
def anonymous(home):
    """Keeps this machine's name and paths out of the pictures."""
    with mock.patch.dict(os.environ, HOME=home), mock.patch("socket.gethostname", return_value="demo"):
        yield


def has_worker(overview):
    return bool(overview.workers)


def has_outage(overview):
    """The travel demo's payment service goes down by itself, a few seconds after the demo opens."""
    return any(each.condition == "down" and each.waiting.value >= 10 for each in overview.services)


def wait_until(condition, database):
    deadline = time.monotonic() + 60
    with Operator(database) as operator:
        while not condition(operator.overview()):
            if time.monotonic() > deadline:
                raise TimeoutError(f"{condition.__name__} is still false of {database.name}.")
            time.sleep(0.2)


def main():
    for name, pictures in PICTURES.items():
        with tempfile.TemporaryDirectory() as folder, anonymous(folder):
            built = demo.build(name, Path(folder), configuration_in_force=None)
            with built.live():
                wait_until(has_outage if name == "travel" else has_worker, built.database)
                for title, (size, keys) in pictures.items():
                    (FOLDER / f"{title}.svg").write_text(asyncio.run(take(built.database, size, keys)), "utf-8")


if __name__ == "__main__":
    main()
