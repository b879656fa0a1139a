import gc
from contextlib import closing

import pytest

from tests.tui.ledgers import Ledger


@pytest.fixture(scope="module", autouse=True)
def fewer_collections():
    """Drawing makes many short-lived objects. By default, collecting them takes a quarter of the time."""
    thresholds = gc.get_threshold()
    gc.set_threshold(20_000, 10, 20)
    yield
    gc.set_threshold(*thresholds)


@pytest.fixture
def ledger(sqlite_url):
    with closing(Ledger(sqlite_url)) as made:
        yield made


@pytest.fixture
def ledger_on_each_database(database_url):
    with closing(Ledger(database_url)) as made:
        yield made


@pytest.fixture
def bank(sqlite_url):
    """An account was opened. Its letter was refused, and its card is in doubt."""
    with closing(Ledger(sqlite_url, has_bank=True)) as made:
        made.app.dispatch("Bank::Account.Open", {"number": "n1"})
        made.app.drain()
        yield made
