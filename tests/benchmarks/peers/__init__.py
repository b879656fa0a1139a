"""Runs the same workloads on sagaops and on its peers, in turns, and prints the medians side by side."""

import json
import os
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.benchmarks.ledgers import print_header, print_row

ROUNDS = 3
_MORE_TRIES = 4
PEERS = ("sagaops", "pgtask", "absurd", "dbos", "pgqueuer")
_DBOS_THREADS = "sync=true threads=null"
_DBOS_SQLITE = f"{_DBOS_THREADS} pool=2 concurrency=50 queue_poll=0.02"
_DBOS_DRAIN = f"workers=2 {_DBOS_THREADS} pool=4 concurrency=100"
_SAGA_ENGINES = {"sagaops": "", "pgtask": "", "absurd": "", "dbos": ""}
_ALL = _SAGA_ENGINES | {"pgqueuer": ""}
_QUEUE_IN_BATCHES = {"pgqueuer": "batch=500 workers=2"}
_ONE_OR_TWO = "workers=1 | workers=2"


@dataclass(frozen=True)
class Run:
    mode: str
    tuning: dict[str, str]
    """For each engine, the best arguments found for it. Of several, parted by `|`, the best result counts."""
    sagas: int = 5000
    """The same for every engine."""
    store: str = "postgresql"


RUNS = {
    "e2e": Run("e2e", _ALL),
    "lone_publisher": Run("e2e publishers=1", _ALL, 2000),
    "lockstep": Run("lockstep", _SAGA_ENGINES),
    "slow_steps": Run("e2e --sleep-ms 20", _ALL | {"sagaops": "workers=2"}),
    "batch": Run("batch", _ALL | _QUEUE_IN_BATCHES | {"sagaops": "workers=2"}),
    "drain": Run(
        "drain", _ALL | _QUEUE_IN_BATCHES | {"sagaops": _ONE_OR_TWO, "pgtask": _ONE_OR_TWO, "dbos": _DBOS_DRAIN}
    ),
    "sequence_e2e": Run("e2e --sequence", _SAGA_ENGINES),
    "sequence_drain": Run(
        "drain --sequence", _SAGA_ENGINES | {"sagaops": _ONE_OR_TWO, "pgtask": _ONE_OR_TWO, "dbos": _DBOS_DRAIN}
    ),
    "sqlite_e2e": Run("e2e", {"sagaops": "", "dbos": f"{_DBOS_SQLITE} event_poll=0.1"}, 2000, "sqlite"),
    "sqlite_drain": Run("drain", {"sagaops": "", "dbos": f"{_DBOS_SQLITE} workers=2"}, 2000, "sqlite"),
    "latency": Run("latency", _ALL, 50),
    "sqlite_latency": Run("latency", {"sagaops": "", "dbos": "event_poll=0.01"}, 50, "sqlite"),
}
QUICK_RUNS = ("e2e", "lone_publisher", "drain", "sequence_drain", "latency")
QUICK_SAGAS = 2000
QUICK_PEERS = ("sagaops", "pgtask", "pgqueuer")


def run(ledgers, names=()):
    peers = QUICK_PEERS if ledgers.is_quick else PEERS
    if ledgers.server.major_version() < 17:
        print("pgtask is left out. It needs the initdb of PostgreSQL 17 or later on the PATH.")
        peers = [peer for peer in peers if peer != "pgtask"]
    print_header("Store", "Mode", "Sagas", *peers, "bare SQL")
    for name in names or (QUICK_RUNS if ledgers.is_quick else RUNS):
        each = RUNS[name]
        sagas = min(each.sagas, QUICK_SAGAS) if ledgers.is_quick else each.sagas
        results = {
            peer: {tuning: [] for tuning in each.tuning[peer].split("|")} for peer in peers if peer in each.tuning
        }
        for _ in range(1 if ledgers.is_quick else ROUNDS):
            for peer, by_tuning in results.items():
                for tuning, rounds in by_tuning.items():
                    rounds.append(_round(ledgers, each.store, peer, f"{each.mode} -n {sagas} {tuning}"))
        floor = _script(ledgers, each.store, "floor.py", "")["sagas_per_s"]["drain"] if each.mode == "drain" else None
        cells = (_summary(max(results[peer].values(), key=_median_rate)) if peer in results else "" for peer in peers)
        print_row(each.store, each.mode, f"{sagas:,}", *cells, f"{floor:,}" if floor else "")


def _median_rate(results):
    return statistics.median(result.get("sagas_per_s", 0) for result in results)


def _round(ledgers, store, peer, arguments):
    """Another engine gets more tries if its worker dies, as pgtask's can of a deadlock. sagaops gets none."""
    for _ in range(0 if peer == "sagaops" else _MORE_TRIES):
        try:
            return _script(ledgers, store, f"bench_{peer}.py", arguments)
        except subprocess.CalledProcessError:
            print(f"{peer} did not finish {arguments}, and runs it again.", file=sys.stderr)
    return _script(ledgers, store, f"bench_{peer}.py", arguments)


def _script(ledgers, store, script, arguments):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with ledgers.empty(store) as url:
        command = [sys.executable, Path(__file__).with_name(script), url, *arguments.split()]
        done = subprocess.run(command, check=True, stdout=subprocess.PIPE, env=os.environ | {"PATH": path})
    return json.loads(done.stdout.splitlines()[-1])


def _summary(results):
    if "p50_ms" in results[0]:
        idle = statistics.median(result["idle_cores"]["workers"] for result in results)
        return f"{statistics.median(result['p50_ms'] for result in results)} ms, idle {idle:.0%}"
    rates = [result["sagas_per_s"] for result in results]
    return f"{statistics.median(rates):,.0f} ({min(rates):,.0f}–{max(rates):,.0f})"
