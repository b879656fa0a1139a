"""Empty ledgers of both kinds, with full durability."""

import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from tests.postgres import PostgresServer

STORES = ("sqlite", "postgresql")


class Ledgers:
    """With `is_quick`, a suite runs a size that takes a minute or two."""

    def __init__(self, server, is_quick):
        self.server, self.is_quick = server, is_quick

    @contextmanager
    def empty(self, store):
        """The URL of a new database."""
        if store == "postgresql":
            with self.server.database() as url:
                yield url
        else:
            with tempfile.TemporaryDirectory(prefix="sagaops-bench-") as folder:
                yield f"sqlite:///{Path(folder) / 'ledger.db'}"


@contextmanager
def ledgers(is_quick=False):
    with PostgresServer(durable=True) as server:
        yield Ledgers(server, is_quick)


def seconds_for(call):
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def print_row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_header(*cells):
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))
