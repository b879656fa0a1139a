"""Runs the order workload on sagaops and on its peers, in turns, and prints the medians side by side."""

import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

from tests.benchmarks.ledgers import print_header, print_row

ROUNDS = 3
_DBOS_THREADS = "sync=true threads=null"
_DBOS_SQLITE = f"-n 500 {_DBOS_THREADS} pool=2 concurrency=50 queue_poll=0.02"

# Each peer has the best arguments found for it, and enough sagas to run for a few seconds.
RUNS = {
    "e2e": ("postgresql", "e2e", {"sagaops": "-n 5000", "absurd": "", "dbos": "", "pgqueuer": "-n 2000"}),
    "lockstep": ("postgresql", "lockstep", {"sagaops": "-n 5000", "absurd": "", "dbos": ""}),
    "slow_steps": (
        "postgresql",
        "e2e --sleep-ms 20",
        {"sagaops": "-n 5000 workers=2", "absurd": "", "dbos": "", "pgqueuer": "-n 2000"},
    ),
    "batch": (
        "postgresql",
        "batch",
        {"sagaops": "-n 10000 workers=2", "absurd": "", "dbos": "", "pgqueuer": "-n 10000 batch=500 workers=2"},
    ),
    "drain": (
        "postgresql",
        "drain",
        {
            "sagaops": "-n 10000 workers=2",
            "absurd": "",
            "dbos": f"workers=2 {_DBOS_THREADS} pool=4 concurrency=100",
            "pgqueuer": "-n 10000 batch=500 workers=2",
        },
    ),
    "sqlite_e2e": ("sqlite", "e2e", {"sagaops": "-n 5000", "dbos": f"{_DBOS_SQLITE} event_poll=0.1"}),
    "sqlite_drain": ("sqlite", "drain", {"sagaops": "-n 10000", "dbos": f"{_DBOS_SQLITE} workers=2"}),
    "latency": ("postgresql", "latency", {"sagaops": "", "absurd": "", "dbos": "", "pgqueuer": ""}),
    "sqlite_latency": ("sqlite", "latency", {"sagaops": "", "dbos": "event_poll=0.01"}),
}
PEERS = ("sagaops", "absurd", "dbos", "pgqueuer")


def run(ledgers, names=()):
    print_header("Store", "Mode", *PEERS, "bare SQL")
    for name in names or RUNS:
        store, mode, arguments = RUNS[name]
        results = {peer: [] for peer in arguments}
        for _ in range(ROUNDS):
            for peer, given in arguments.items():
                results[peer].append(_script(ledgers, store, f"bench_{peer}.py", f"{mode} {given}"))
        floor = f"{_script(ledgers, store, 'floor.py', '')['sagas_per_s']['drain']:,}" if mode == "drain" else ""
        print_row(store, mode, *(_summary(results[peer]) if peer in results else "" for peer in PEERS), floor)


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
