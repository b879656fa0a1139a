from contextlib import closing

import pytest

from tests.tui.ledgers import Ledger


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
