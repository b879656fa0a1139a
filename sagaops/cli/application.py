"""The table of commands, and the glue between Typer and a command's function."""

import atexit
import gc
import inspect
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import is_dataclass
from importlib import import_module
from inspect import Parameter
from pathlib import Path
from typing import Annotated, Any, Final

import typer
from typer.core import TyperCommand, TyperGroup

from sagaops.cli.exits import Code, report
from sagaops.cli.help import show_help
from sagaops.cli.option_checks import check_options
from sagaops.cli.output.streams import Stream
from sagaops.cli.session import Session, Shared, host_app
from sagaops.presenting.actions import ACTION_TEXTS
from sagaops_engine.values import program

_ACTIONS: Final = {name.replace("_", "-"): name for name in ACTION_TEXTS}
_MODULES: Final = {
    "look.console": ("tui",),
    "look.status": ("status",),
    "look.instances": ("list", "show", "why"),
    "look.events": ("events",),
    "look.failures": ("failures",),
    "look.report": ("report",),
    "look.graph": ("graph",),
    "look.audit": ("audit",),
    "act.actions": tuple(_ACTIONS),
    "act.publish": ("publish",),
    "act.dispatch": ("dispatch",),
    "run.demo": ("demo",),
    "run.init": ("init",),
    "run.upkeep": ("migrate", "sweep", "prune"),
    "run.copy": ("copy",),
    "run.worker": ("worker",),
    "run.check": ("check",),
    "run.monitoring": ("health", "metrics"),
}
COMMANDS: Final = {name: module for module, names in _MODULES.items() for name in names}
"""The function for a command has its name, with `_command` added. Those of the actions are made to order."""


def run(arguments: Sequence[str] | None, app: str | None) -> int:
    host_app.set(app)
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:  # A service may be started with them closed.
            setattr(sys, name, Path(os.devnull).open("r+"))  # noqa: SIM115
    words = sys.argv[1:] if arguments is None else arguments
    if arguments is None:
        atexit.register(_skip_last_collections)
    application = typer.Typer(cls=_LazyGroup, context_settings={"help_option_names": ["--help", "-h"]})
    application.callback()(_flattened(_root))
    try:
        code = typer.main.get_command(application).main(words or ["--help"], program.name, standalone_mode=False)
    except typer.Abort:
        return Code.INTERRUPTED
    except Exception as error:
        return report(error, Stream(sys.stderr), reveal="--reveal" in words)
    return int(code or Code.DONE)


def _skip_last_collections() -> None:
    """At its exit Python walks every object of every library. Only an application's objects may need that."""
    if "sagaops_engine.app" not in sys.modules:
        gc.freeze()


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"sagaops {version('sagaops')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    """Run sagas, find the stuck ones and get them moving.

    Examples:
      sagaops demo
      sagaops status
      sagaops why ORDER-42
      sagaops resume --help
    """


class _CheckedCommand(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if not ctx.resilient_parsing:
            check_options(self.params, args, has_subcommands=False)
        return super().parse_args(ctx, args)

    def format_help(self, ctx: Any, formatter: Any) -> None:
        show_help(self, ctx, [])


class _LazyGroup(TyperGroup):
    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.commands.update(dict.fromkeys(COMMANDS))  # type: ignore[arg-type]

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if not ctx.resilient_parsing:
            check_options(self.params, args, has_subcommands=True)
        return super().parse_args(ctx, args)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name in COMMANDS and self.commands[cmd_name] is None:
            self.commands[cmd_name] = command_named(cmd_name)
        return self.commands.get(cmd_name)

    def format_help(self, ctx: Any, formatter: Any) -> None:
        show_help(self, ctx, [self.get_command(ctx, name) for name in COMMANDS])


def command_named(name: str) -> Any:
    module = COMMANDS[name]
    imported = import_module(f"sagaops.cli.{module}")
    function = imported.action_command(_ACTIONS[name]) if name in _ACTIONS else getattr(imported, f"{name}_command")
    single = typer.Typer(add_completion=False)
    panel = module.partition(".")[0].title()
    single.command(name, cls=_CheckedCommand, rich_help_panel=panel)(_flattened(function))
    return typer.main.get_command(single)


def _flattened(function: Callable[..., Any]) -> Callable[..., Any]:
    """Typer has no groups of options, so each dataclass parameter becomes its fields. Shared's come last."""
    flat: dict[str, Parameter] = {"context": Parameter("context", Parameter.KEYWORD_ONLY, annotation=typer.Context)}
    for each in (*_plain_parameters(function), *_plain_parameters(Shared)):
        flat.setdefault(each.name, each.replace(kind=Parameter.KEYWORD_ONLY))

    def call(**given: Any) -> Any:
        context, shared = given["context"], _call_with(Shared, given)
        if context.parent is None:  # The command is yet to come.
            context.obj = shared
            return None
        with Session(shared.over(context.obj)) as session:
            return _call_with(function, {**given, "session": session})

    call.__doc__, call.__annotations__ = function.__doc__, {name: each.annotation for name, each in flat.items()}
    call.__signature__ = inspect.Signature(list(flat.values()))  # type: ignore[attr-defined]
    return call


def _plain_parameters(function: Any) -> Iterator[Parameter]:
    for each in inspect.signature(function).parameters.values():
        if each.annotation is not Session:
            yield from _plain_parameters(each.annotation) if is_dataclass(each.annotation) else [each]


def _call_with(function: Any, given: dict[str, Any]) -> Any:
    """Builds each dataclass that it takes from the plain values."""
    kinds = {name: each.annotation for name, each in inspect.signature(function).parameters.items()}
    return function(
        **{name: _call_with(kind, given) if is_dataclass(kind) else given[name] for name, kind in kinds.items()}
    )
