"""What a type checker makes of `self.context`."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import require

ROOT = Path(__file__).parents[2]
SAMPLE = """\
from dataclasses import dataclass
from typing import TypedDict, TypeVar, assert_type, Any
from pydantic import BaseModel
from sagaops import App, Saga, start_with, SagaInstance
from sagaops.testing import Harness
T = TypeVar("T")
@dataclass
class D:
    total: int
class M(BaseModel):
    total: int
class TD(TypedDict):
    total: int
class Base(Saga[T], abstract=True): ...
class Fixed(Saga[TD], abstract=True): ...
class A(Saga[D]):
    @start_with("x")
    def go(self, payload: dict[str, Any]) -> None:
        assert_type(self.context, D)
        self.context.total = "wrong"
class B(Base[M]):
    @start_with("x")
    def go(self, payload: dict[str, Any]) -> None:
        assert_type(self.context, M)
class C(Fixed):
    def go(self) -> None:
        assert_type(self.context, TD)
class P(Saga):
    def go(self) -> None:
        assert_type(self.context, dict[str, Any])
app = App("x.db", [A, B, C, P])
assert_type(app.wait(A, 1, until="paid", timeout=5), SagaInstance)
app.instances(A)
app.worker(sagas=[A])
app.operator.find(1, B)
Harness(A, P).instance(1, A)
"""


@pytest.mark.long
@pytest.mark.parametrize("checker", ["mypy", "pyright"])
def test_a_checker_knows_the_type_of_the_context_and_finds_only_the_wrong_value(tmp_path, monkeypatch, checker):
    program = shutil.which(checker, path=Path(sys.executable).parent) or shutil.which(checker)
    require(program, checker)
    (tmp_path / "sample.py").write_text(f"# pyright: strict\n{SAMPLE}")
    for variable in ("MYPYPATH", "PYTHONPATH"):
        monkeypatch.setenv(variable, os.pathsep.join(map(str, (ROOT, ROOT / "engine"))))
    options = ["--strict"] if checker == "mypy" else ["--pythonpath", sys.executable]
    report = subprocess.run([program, *options, "sample.py"], cwd=tmp_path, capture_output=True, text=True).stdout
    line = SAMPLE.splitlines().index('        self.context.total = "wrong"') + 2
    (error,) = [each for each in report.splitlines() if "error:" in each]
    assert f"sample.py:{line}:" in error
