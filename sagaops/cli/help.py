"""Help pages: the examples first, and then a line for each option or command."""

import sys
from collections import defaultdict
from typing import Any

from sagaops.cli.output.streams import Stream
from sagaops_engine.values import program

_WIDEST_NAME = 24


def show_help(command: Any, context: Any, commands: list[Any]) -> None:
    out = Stream(sys.stdout)
    description, _, examples = command.help.partition("Examples:")
    for paragraph in description.strip().split("\n\n"):
        out.prose(" ".join(paragraph.split()))
        out.line()
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    words = ["COMMAND"] if commands else [each.metavar for each in arguments]
    out.line(("Usage: ", "strong"), " ".join((context.command_path, *words, "[OPTIONS]")))
    out.line()
    out.line(("Examples:", "strong"))
    for example in examples.strip().split("\n"):
        out.command(example.strip().replace("sagaops ", f"{program.name} ", 1))
    sections = defaultdict(list)
    for each in commands:
        sections[each.rich_help_panel].append((each.name, each.help.partition("\n")[0]))
    for each in sorted(command.params, key=lambda each: (each not in arguments, bool(each.rich_help_panel))):
        if not each.hidden:
            title = "Arguments" if each in arguments else each.rich_help_panel or "Options"
            sections[title].append((each.metavar if each in arguments else _spelling(each), _purpose(each)))
    for title, entries in sections.items():
        _section(out, title, entries)
    out.flush()


def _spelling(option: Any) -> str:
    names = ", ".join((*option.opts, *option.secondary_opts))
    return f"{names} {option.metavar}" if option.metavar else names


def _purpose(parameter: Any) -> str:
    default = parameter.show_default if isinstance(parameter.show_default, str) else parameter.default
    return f"{parameter.help}" + ("" if default is None or default is False else f" Default: {default}.")


def _section(out: Stream, title: str, entries: list[tuple[str, str]]) -> None:
    out.line()
    out.line((f"{title}:", "strong"))
    width = min(_WIDEST_NAME, max(len(name) for name, _ in entries))
    for name, purpose in entries:
        out.prose(purpose, "", (f"  {name:<{width}}  ", "busy"))
