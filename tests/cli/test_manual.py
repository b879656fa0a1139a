"""Follows the tutorial word for word, and checks every other command line in the manual."""

import re
import shlex

import pytest

from sagaops.cli import application
from tests.cli.driving import ROOT, sagaops

SESSION = re.compile(r"^```console\n(.*?)^```$", re.M | re.S)


def test_the_tutorial_goes_as_written():
    """A line of output stands for one that is printed, with `…` for any text."""
    steps = re.split(r"^\$ ", "".join(SESSION.findall((ROOT / "docs/tutorial.md").read_text())), flags=re.M)[1:]
    assert len(steps) > 10
    for command, *expected in map(str.splitlines, steps):
        ran = sagaops(command)
        printed = " ".join((ran.out + ran.err).split())
        for line in expected:
            assert re.search(".*".join(map(re.escape, " ".join(line.split()).split("…"))), printed), (
                command,
                line,
                ran,
            )


def command_lines(page):
    blocks = re.findall(r"^ *```(?:sh|console)\n(.*?)^ *```$", page.read_text(), re.M | re.S)
    return re.findall(r"(?:^ *(?:\$ )?|\| )sagaops ([^|\n]*?)(?: [<>|#] .*)?$", "".join(blocks), re.M)


@pytest.mark.parametrize(
    "page",
    [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))) if command_lines(page)],
    ids=lambda page: page.name,
)
def test_the_command_lines_of_a_page_parse(page):
    for line in command_lines(page):
        words = shlex.split(line)
        if name := next((word for word in words if word in application.COMMANDS), None):
            words.remove(name)
            application.command_named(name).make_context(name, [word for word in words if word != "--help"])
        else:
            assert words[0] in ("--help", "--version", "--install-completion"), line
