"""Runs a seed, and judges it."""

import logging
import tempfile
import traceback
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

from sagaops_engine.decisions import debts, parking, shelves
from sagaops_engine.runtime import committing
from tests.simulation.history import History
from tests.simulation.invariants import INVARIANTS
from tests.simulation.ledger import SimulatedLedger
from tests.simulation.workload import NeverSettles, Workload
from tests.simulation.world import World

MEMORY = Path("/dev/shm")


class Verdict(NamedTuple):
    history: History
    breaches: list
    """The name of an invariant, and a sentence."""


@contextmanager
def opened(postgres_url=None):
    """A ledger for many seeds. A SQLite one is kept in memory where the system can, since no power is cut."""
    logging.disable(logging.ERROR)
    try:
        with (
            tempfile.TemporaryDirectory(dir=MEMORY if MEMORY.is_dir() else None) as folder,
            closing(SimulatedLedger(postgres_url or Path(folder, "ledger.db"))) as ledger,
        ):
            yield ledger
    finally:
        logging.disable(logging.NOTSET)


@contextmanager
def _low_thresholds():
    with (
        patch.multiple(shelves, IN_FRONT=1, _PAGE=2),
        patch.object(parking, "_CROWD", 2),
        patch.object(debts, "_LONG_LIST", 1),
        patch.object(committing, "_FIRST_PART", 1),
    ):
        yield


def simulate(ledger, seed):
    world, breaches = World(seed), []
    try:
        with _low_thresholds() if world.has_low_thresholds else nullcontext():
            Workload(ledger, world).run()
    except NeverSettles:
        breaches.append(("everything_settles", f"still due: {[r for r in ledger.tables.rows.values() if r.due_at]}"))
    except Exception:
        breaches.append(("nothing_raises", traceback.format_exc()))
    world.local_effects = ledger.local_effects()
    history = History(world)
    breaches += world.complaints
    breaches += [(invariant.__name__, sentence) for invariant in INVARIANTS for sentence in invariant(history)]
    return Verdict(history, breaches)
