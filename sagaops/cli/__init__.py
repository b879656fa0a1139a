"""The `sagaops` command. Each command's module is imported when it is used, and none imports SQLAlchemy at its top."""

from collections.abc import Sequence


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs one command line, and returns its exit code."""
    from sagaops.cli.application import run

    return run(arguments)
