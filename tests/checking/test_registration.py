"""`check` warns of a saga that is imported and that no App has."""

import importlib
import sys

import pytest

from sagaops import App, check

SOURCE = """\
from sagaops import Saga, start_with

class Shared(Saga, abstract=True):
    correlate_by, finish_with = "id", "done"

class Order(Shared):
    @start_with("placed")
    def place(self, payload): ...

class RushOrder(Order): ...

class Refund(Shared):
    @start_with("returned")
    def refund(self, payload): ...

def make():
    class Made(Refund): ...
    return Made

made = make()
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    def load_as(name):
        (tmp_path / f"{name}.py").write_text(SOURCE)
        monkeypatch.syspath_prepend(tmp_path)
        names.append(name)
        return importlib.import_module(name)

    names = []
    yield load_as
    for name in names:
        del sys.modules[name]


def test_a_forgotten_saga_is_named_with_its_line_and_a_base_class_is_not(load):
    shop = load("forgetful_shop")
    (finding,) = check(App("never-opened.db", [shop.RushOrder]))
    assert (finding.key, finding.is_error) == ("unregistered-saga:Refund", False)
    assert (finding.source.file, finding.source.line) == (shop.__file__, 12)


def test_a_saga_of_another_app_is_not_forgotten(load):
    shop = load("shop_with_two_apps")
    App("returns.db", [shop.Refund])
    assert check(App("orders.db", [shop.RushOrder])) == []


def test_the_sagas_of_tests_are_left_out(load):
    assert check(App("never-opened.db", [load("test_of_the_shop").Order])) == []
