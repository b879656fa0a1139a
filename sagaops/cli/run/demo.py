"""The command `demo`."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from sagaops.cli.configuration import find_file
from sagaops.cli.look.console import has_screen, open_console
from sagaops.cli.session import Session, Shared
from sagaops_engine import operating


def demo_command(
    session: Session,
    name: Annotated[
        str,
        Argument(
            metavar="[NAME]", help="shop, banking or travel.", autocompletion=lambda: ["shop", "banking", "travel"]
        ),
    ] = "shop",
    no_tui: Annotated[bool, Option("--no-tui", help="Build it, and do not open the console.")] = False,
) -> None:
    """Build a ledger with failures in it, here, and open the console.

    It replaces only its own database, and writes a sagaops.toml only where there is no configuration.

    Examples:
      sagaops demo
      sagaops demo banking
      sagaops demo travel
    """
    from sagaops import demo

    results, out, stderr, here = session.results, session.stdout, session.stderr, Path.cwd()
    if session.shared.read_only:
        session.require_writable()
    if session.shared.db or session.shared.app:
        stderr.warning("The demo has its own database and app, so --db and --app are not used.")
    with stderr.console.status("Running the demo's sagas…") if stderr.is_terminal else nullcontext():
        built = demo.build(name, here, configuration_in_force=find_file(here))
    session.callback(built.app.close)
    written = [path.name for path in (built.database, built.configuration) if path]
    if results.one({"database": str(built.database), "written": written}):
        return
    if has_screen(session) and not no_tui:
        own = Session(Shared(db=str(built.database)))
        own.operator = operating.Operator(built.database, mask=not session.shared.reveal, catalog=built.app.catalog)
        with built.live(), own.operator:
            open_console(own)
    out.line(f"The {name} demo is in {' and '.join(written)}. Things to try:")
    width = max(len(command) for command, _ in built.suggestions)
    fits = all(width + len(purpose) + 6 <= (out.width or 120) for _, purpose in built.suggestions)
    for command, purpose in built.suggestions:
        if fits:
            out.line("  ", (command.ljust(width), "command"), (f"  # {purpose}", "quiet"))
        else:
            out.line((f"  # {purpose}", "quiet"))
            out.command(command)
