"""Runs the Python examples of the manual.

A page's blocks are one program, run in an empty folder. A block after a `<!-- fragment -->` line is only compiled.
"""

import ast
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(
    r"^(?P<fragment> *<!-- fragment -->\s*?\n)?(?P<indent> *)```python\n(?P<code>.*?)^(?P=indent)```$", re.M | re.S
)
PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))) if "```python" in page.read_text()]


def run_examples(page, folder):
    """Every line keeps its number, so a traceback points into the page."""
    text, program = page.read_text(), ""
    blocks = list(BLOCK.finditer(text))
    assert len(blocks) == text.count("```python"), f"{page.name} has a Python block that is not closed"
    for block in blocks:
        line, code = text.count("\n", 0, block.start("code")), textwrap.dedent(block["code"])
        if block["fragment"]:
            compile("\n" * line + code, str(page), "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        else:
            program += "\n" * (line - program.count("\n")) + code
    script = folder / f"{page.stem.replace('-', '_')}_page.py"
    script.write_text(program)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SAGAOPS_")}
    command = [sys.executable, script.name]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_the_examples_of_a_page_run(page, tmp_path):
    finished = run_examples(page, tmp_path)
    assert finished.returncode == 0, finished.stderr


def test_a_broken_example_is_reported_at_its_line(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "```python\ntotal = 1\n```\n\n"
        "<!-- fragment -->\n```python\nawait never_run()\n```\n\n"
        "- In a list:\n  ```python\n  assert total == 2\n  ```\n"
    )
    errors = run_examples(page, tmp_path).stderr
    assert "line 12" in errors
    assert errors.endswith("AssertionError\n")


def test_a_fragment_must_compile(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("<!-- fragment -->\n\n```python\ndef broken(:\n```\n")
    with pytest.raises(SyntaxError):
        run_examples(page, tmp_path)
