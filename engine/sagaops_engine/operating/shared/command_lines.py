"""Suggested commands as values, so that a caller can add options before it shows one."""

import shlex
from collections.abc import Sequence

from msgspec import Struct

from sagaops_engine.values import program


class CommandLine(Struct, frozen=True):
    """One or more `sagaops` commands to run in order, each as its arguments. `str` gives the line for a shell."""

    commands: tuple[tuple[str, ...], ...]

    def __str__(self) -> str:
        return " && ".join(" ".join((program.name, *map(_quoted, arguments))) for arguments in self.commands)


def command_line(*arguments: object) -> CommandLine:
    return CommandLine((tuple(map(str, arguments)),))


def about(command: str, saga: str, ids: Sequence[str], *options: str) -> CommandLine:
    """A command on some instances of one saga."""
    if any(each.startswith("-") for each in ids):
        return command_line(command, "--saga", saga, *options, "--", *ids)
    return command_line(command, *ids, "--saga", saga, *options)


def _quoted(word: str) -> str:
    """An unprintable character becomes an escape that bash and zsh read, so the line can be shown and pasted."""
    if word.isprintable():
        return shlex.quote(word)
    escaped = (c if c.isprintable() and c not in "\\'" else "".join(f"\\x{b:02x}" for b in _bytes(c)) for c in word)
    return f"$'{''.join(escaped)}'"


def _bytes(character: str) -> bytes:
    return character.encode(errors="backslashreplace")


def option(name: str, value: object) -> list[str]:
    if value is None:
        return []
    return [f"{name}={value}"] if str(value).startswith("-") else [name, str(value)]
