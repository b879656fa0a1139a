import argparse
from importlib import import_module

from tests.benchmarks.ledgers import ledgers

parser = argparse.ArgumentParser(description="Runs one suite of benchmarks and prints its Markdown table.")
parser.add_argument("suite", choices=["peers", "features", "workflows", "scale", "soak", "waiting"])
parser.add_argument("only", nargs="*", help="names of the suite's parts to run")
arguments = parser.parse_args()
with ledgers() as made:
    import_module(f"tests.benchmarks.{arguments.suite}").run(made, arguments.only)
