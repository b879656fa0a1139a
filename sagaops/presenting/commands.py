"""Spells suggested commands."""

from collections.abc import Sequence

from sagaops_engine import operating


def spell(line: "operating.CommandLine", shared_options: Sequence[str], program: Sequence[str] = ("sagaops",)) -> str:
    """The line for a shell, with options such as --profile in each of its commands."""
    return operating.CommandLine(tuple((*shared_options, *command) for command in line.commands)).spelt(program)
