"""The banking demo on a test's database, and a worker for it that meets faults."""

import os
import signal
from contextlib import ExitStack
from multiprocessing.connection import wait
from pathlib import Path

from sqlalchemy import create_engine, insert, select

from sagaops import App, Refused
from sagaops.demo import banking
from sagaops.demo.banking import services, tables
from tests.engine import processes

LEASE = 0.3
POINTS = ("Debit", "debited", "Credit", "credited", "Settle", "Refund", "reversed", "rejected")
FAULTS = ("refusal", "defect", "kill")


class Bank:
    def __init__(self, url):
        self.engine = create_engine(url)
        self.app = App(url, domains=banking.app.domains, lease=LEASE)
        self.app.migrate()
        tables.metadata.create_all(self.engine)

    def add(self, table, **values):
        with self.engine.begin() as connection:
            connection.execute(insert(table).values(values))

    def open(self, number, balance=0, **values):
        self.add(tables.accounts, number=number, balance=balance, **{"customer": "C-1"} | values)

    def read(self, key, value):
        with self.engine.connect() as connection:
            return dict(connection.execute(select(key, value)).all())

    def balances(self):
        return self.read(tables.accounts.c.number, tables.accounts.c.balance)

    def statuses(self):
        return self.read(tables.accounts.c.number, tables.accounts.c.status)

    def transfers(self):
        return self.read(tables.transfers.c.reference, tables.transfers.c.status)

    def transfer(self, source, target, amount):
        self.app.dispatch("Transfer.Request", {"reference": "T", "source": source, "target": target, "amount": amount})
        return self.app.instances("Settlement").find_by_correlation("T")

    def close(self):
        self.app.close()
        self.engine.dispose()


def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def die_in_the_printer(url):
    services.printer.order = die
    App(url, domains=banking.app.domains, lease=LEASE).dispatch("Account.Open", {"number": "1-a", "customer": "C-1"})


def drain_through_kills(url, folder, workers):
    """Starts a new worker process for each that is killed, and returns how many were."""
    kills, alive = 0, {}
    try:
        while workers:
            while len(alive) < workers:
                stack = ExitStack()
                process = stack.enter_context(processes.started(drain_with_faults, url, folder))
                alive[process.sentinel] = process, stack
            for sentinel in wait(alive):
                process, stack = alive.pop(sentinel)
                with stack:
                    code = processes.exit_code(process)
                assert code in (0, -signal.SIGKILL)
                kills, workers = (kills + 1, workers) if code else (kills, workers - 1)
    finally:
        for _, stack in alive.values():
            stack.close()
    return kills


def drain_with_faults(url, folder):
    """A reference such as `7 Credit kill` names a command and its fault, which comes once the command has written."""
    app = App(url, domains=banking.app.domains, lease=LEASE)
    for command in app.catalog.commands.values():
        command.function.call = _faulty(command.function.call, command.name.rpartition(".")[2], Path(folder))
    app.worker(8).work(drain=True)


def _faulty(call, name, folder):
    def faulty(command, **arguments):
        call(command, **arguments)
        reference = command.job.row.correlation_id
        _, point, fault = reference.split()
        if point != arguments.get("status", name):
            return
        was_met = (folder / reference).exists()
        (folder / reference).touch()
        if fault != "kill":
            raise Refused("by the test") if fault == "refusal" else RuntimeError("by the test")
        if not was_met:
            die()

    return faulty
