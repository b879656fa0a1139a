import argparse
from importlib import import_module

from tests.benchmarks.ledgers import ledgers

parser = argparse.ArgumentParser(description="Runs one suite of benchmarks and prints its Markdown table.")
suites = ["peers", "fleet", "features", "workflows", "scale", "soak", "waiting", "upgrade"]
parser.add_argument("suite", choices=suites)
parser.add_argument("only", nargs="*", help="names of the suite's parts to run")
parser.add_argument("--quick", action="store_true", help="a smaller size, which takes a minute or two")
arguments = parser.parse_intermixed_args()
with ledgers(arguments.quick) as made:
    import_module(f"tests.benchmarks.{arguments.suite}").run(made, arguments.only)
