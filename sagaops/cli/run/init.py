"""The command `init`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from sagaops.cli.exits import Code
from sagaops.cli.session import Session

_STARTER = Path(__file__).with_name("starter")
_FILES = ("sagaops.toml", "sagas.py")


def init_command(
    session: Session, force: Annotated[bool, Option("--force", help="Overwrite files that are there.")] = False
) -> Code:
    """Write a sagaops.toml and a starter saga in this folder.

    Examples:
      sagaops init
    """
    results, stderr = session.results, session.stderr
    if session.shared.read_only:
        session.require_writable()
    if (present := [name for name in _FILES if Path(name).exists()]) and not force:
        verb = "is" if len(present) == 1 else "are"
        fix = "Run this in an empty folder, or overwrite with --force."
        stderr.error(f"{' and '.join(present)} {verb} already here, so nothing was written. {fix}")
        return Code.REFUSED
    for name in _FILES:
        Path(name).write_bytes((_STARTER / name).read_bytes())
    if not results.one({"written": _FILES}):
        session.stdout.line(f"Wrote {' and '.join(_FILES)}.")
        stderr.line()
        stderr.line("Run your first order:")
        stderr.command("sagaops migrate")
        stderr.command("""sagaops publish order_placed --data '{"order_id": "A-1", "total": 40}'""")
        stderr.command("sagaops worker --drain")
        stderr.command("sagaops why A-1")
    return Code.DONE
