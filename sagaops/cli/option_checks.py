"""Refuses two slips that the option parser accepts in silence: an option given twice, and one that lost its value."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from sagaops.cli.exits import UsageError


def check_options(parameters: Sequence[Any], words: Sequence[str], *, has_subcommands: bool) -> None:
    options = {
        spelling: each
        for each in parameters
        if each.param_type_name == "option"
        for spelling in (*each.opts, *each.secondary_opts)
    }
    values: dict[str, str] = {}
    for spelling, value in _given(options, words, has_subcommands):
        option = options[spelling]
        if not option.multiple and (first := values.setdefault(option.name, value)) != value:
            raise given_twice(spelling) if not option.is_flag else UsageError(f"Give {first} or {value}, not both.")


def given_twice(option: str) -> UsageError:
    return UsageError(f"{option} is given twice, and takes one value. Remove one.")


def _given(options: Mapping[str, Any], words: Sequence[str], has_subcommands: bool) -> Iterator[tuple[str, str]]:
    """Yields each option's spelling and value. A flag's value is its first spelling, or its negative one."""
    remaining = iter(words)
    for word in remaining:
        if word == "--" or (has_subcommands and not word.startswith("-")):
            return
        spelling, attached = _split(word)
        if (option := options.get(spelling)) is None:
            continue
        if option.is_flag:
            yield spelling, spelling if spelling in option.secondary_opts else option.opts[0]
        elif attached is not None:
            yield spelling, attached
        elif (value := next(remaining, None)) is not None:
            # With an empty, unquoted $WHY, `--reason $WHY --dry-run` would act for real.
            if _split(value)[0] in options and " " not in value:
                raise UsageError(
                    f"{spelling} has no value: the next word is the option {value}. Is a variable empty?\n"
                    f"If that is the value, write {spelling}={value}."
                )
            yield spelling, value


def _split(word: str) -> tuple[str, str | None]:
    spelling, equals, value = word.partition("=")
    return spelling, value if equals else None
