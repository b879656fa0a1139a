"""`manage.py sagaops …`"""

import argparse
import shlex
import sys
from contextlib import redirect_stderr, redirect_stdout
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from sagaops.cli import main
from sagaops_engine.values import program

_APP = "sagaops.integrations.django:app"


class SagaopsCommand(BaseCommand):
    help = "The sagaops command line and console, on this project's ledger."
    requires_system_checks = ()

    def run_from_argv(self, argv: list[str]) -> None:
        """Leaves the options and the help to sagaops, apart from the two that Django has acted on by now."""
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        for name in ("--settings", "--pythonpath"):
            parser.add_argument(name)
        known, words = parser.parse_known_args(argv[2:])
        own = [f"--{name}={value}" for name, value in vars(known).items() if value]
        django = ["python", argv[0]] if argv[0].endswith("manage.py") else ["django-admin"]
        program.name = shlex.join([*django, "sagaops", *own])
        sys.exit(main(words, is_whole_process=True, host_app=_APP))

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("words", nargs=argparse.REMAINDER)

    def handle(self, *_: object, **options: Any) -> None:
        """For `call_command`."""
        with redirect_stdout(options.get("stdout", sys.stdout)), redirect_stderr(options.get("stderr", sys.stderr)):
            if code := main(options["words"], host_app=_APP):
                raise CommandError(f"sagaops exited with code {code}.", returncode=code)


Command = SagaopsCommand  # The name that Django looks for.
