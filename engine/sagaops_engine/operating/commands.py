"""The command line that equals an action."""

import shlex
from collections.abc import Sequence
from typing import Any

from sagaops_engine.operating.actions import Action, Target
from sagaops_engine.operating.sets import LazySet
from sagaops_engine.values.masking import Masker


def command_line(*arguments: str) -> str:
    return " ".join(map(_quoted, ("sagaops", *arguments)))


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


def about(command: str, saga: str, ids: Sequence[str], *options: str) -> str:
    """A command on some instances of one saga."""
    if any(each.startswith("-") for each in ids):
        return command_line(command, "--saga", saga, *options, "--", *ids)
    return command_line(command, *ids, "--saga", saga, *options)


def command_for(
    action: Action,
    targets: LazySet[Any] | Sequence[Target],
    *,
    canary: int | None = None,
    rate: float | None = None,
    limit: int | None = None,
    masker: Masker | None = None,
) -> str:
    """Instances of several sagas take a command each, joined by `&&`."""
    name = action.name.replace("_", "-")
    pace = [*option("--canary", canary), *option("--rate", rate and f"{rate:g}"), *option("--limit", limit)]
    options = [*_particulars(action, masker or Masker(())), *option("--reason", action.reason or None), *pace]
    if isinstance(targets, LazySet):
        return command_line(name, *_selection(targets), *options)
    by_saga: dict[str, list[str]] = {}
    for target in targets:
        if not target.row_id:
            by_saga.setdefault(target.saga, []).append(target.correlation_id)
    lines = [about(name, saga, ids, *options) for saga, ids in by_saga.items()]
    if rows := [word for target in targets for word in option("--row", target.row_id)]:
        lines.append(command_line(name, *rows, *options))
    return " && ".join(lines)


def _particulars(action: Action, masker: Masker) -> list[str]:
    words = option("--payload", masker.text(action.stored_payload()))
    words += [f"--{action.answer.replace('_', '-')}"] if action.answer else []
    for event, payload in action.stored_events():
        words += option("--emit", f"{event}={masker.text(payload)}")
    return words


def _selection(chosen: LazySet[Any]) -> list[str]:
    everything = ["--all"] if chosen.is_whole else []
    if chosen.subject == "instances":
        return [*option("--where", chosen.filter or None), *everything]
    field, _, group = chosen.filter.partition(":")
    if field == "failure" and group.isalnum():
        return ["--failure", group]
    return [*option("--rows", chosen.filter or "row:>0"), *everything]
