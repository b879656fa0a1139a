"""Runs many seeds, or tells the story of one: python -m tests.simulation --seeds 0:10000"""

import argparse
import sys
import time
from collections import Counter
from contextlib import ExitStack

from tests.postgres import PostgresServer
from tests.simulation.simulator import opened, simulate


def seed_range(text):
    first, _, end = text.partition(":")
    return range(int(first), int(end or int(first) + 1))


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation")
    parser.add_argument("--seeds", type=seed_range, required=True, help="N, or A:B for those from A to just below B")
    parser.add_argument("--database", choices=("sqlite", "postgres"), default="sqlite")
    parser.add_argument("--story", action="store_true", help="print every run and every change to the ledger")
    options = parser.parse_args()
    totals, started = Counter(), time.monotonic()
    with ExitStack() as stack:
        url = stack.enter_context(PostgresServer()).url() if options.database == "postgres" else None
        ledger = stack.enter_context(opened(url))
        for seed in options.seeds:
            history, breaches = simulate(ledger, seed)
            if options.story:
                print(history.plan, *history.story(), sep="\n")
            for name, sentence in dict(reversed(breaches)).items():
                print(f"seed {seed}: {name}: {sentence}", flush=True)
            totals.update(seeds=1, failed=int(bool(breaches)), **history.figures())
    print(", ".join(f"{name} {count:,}" for name, count in totals.items()), f"in {time.monotonic() - started:.0f} s")
    return bool(totals["failed"])


if __name__ == "__main__":
    sys.exit(main())
