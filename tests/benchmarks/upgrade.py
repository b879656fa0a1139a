"""Times the upgrade of a large ledger of format 0001, in which nine instances in ten have finished."""

import tempfile
from pathlib import Path

from sqlalchemy import create_engine, make_url, text

from tests.benchmarks.ledgers import STORES, print_header, print_row, seconds_for
from tests.effort import clone_on
from tests.upgrades.application import Shop
from tests.upgrades.release import RELEASE_0001, install_release


def run(ledgers, names=()):
    size = 100_000 if ledgers.is_quick else 1_000_000
    print_header("Store", "Instances", "Rows", "`migrate`")
    with tempfile.TemporaryDirectory() as folder:
        run_0001 = install_release(RELEASE_0001, Path(folder))
        for store in names or STORES:
            with ledgers.empty(store) as url:
                run_0001(url, "prepare").communicate()
                print_row(store, *_upgrade(url, size))


def _upgrade(url, size):
    def counts():
        with engine.connect() as connection:
            return [connection.scalar(text(f"SELECT count(*) FROM sagaops_{name}")) for name in ("instances", "ledger")]

    address = make_url(url)
    engine = create_engine(address.set(drivername=address.drivername.replace("postgresql", "postgresql+psycopg")))
    with engine.begin() as connection:
        clone_on(connection, "finished", range(size * 9 // 10))
        clone_on(connection, "waiting", range(size // 10))
    before, shop = counts(), Shop(url)
    seconds = seconds_for(shop.app.migrate)
    assert counts() == before
    assert [shop.app.operator.find(name).finished for name in ("waiting-7", "finished-7")] == [False, True]
    shop.app.close()
    engine.dispose()
    return *(f"{count:,}" for count in before), f"{seconds:.1f} s"
