"""The two files that a demo leaves in a folder. Each is replaced only if a demo made it."""

import sqlite3
from collections.abc import Collection
from contextlib import closing
from pathlib import Path

from sagaops import ConfigurationError

_MARK = b"demo"
_MARK_OFFSET = 68
"""Where a SQLite file's header holds its application id."""


def start_afresh(database: Path) -> None:
    """Leaves an empty database that is marked as a demo's."""
    files = [database.with_name(database.name + suffix) for suffix in ("-wal", "-shm", "-journal", "")]
    if database.is_symlink() or (database.exists() and not _is_marked(database)):
        raise ConfigurationError(f"{database} was not made by a demo. Move it, or run the demo in another folder.")
    for file in files:
        file.unlink(missing_ok=True)
    database.touch()
    with closing(sqlite3.connect(database)) as connection:
        connection.execute(f"PRAGMA application_id = {int.from_bytes(_MARK)}")


def _is_marked(database: Path) -> bool:
    if not database.is_file():
        return False
    with database.open("rb") as file:  # Not through SQLite, which may write to a file that it opens.
        return file.read(_MARK_OFFSET + len(_MARK))[_MARK_OFFSET:] == _MARK


def configure(file: Path, text: str, in_force: Path | None, replaceable: Collection[str]) -> bool:
    """Writes the file, unless another configuration is in force. Says whether it did."""
    is_a_demos = file.is_file() and file.read_text(encoding="utf-8", errors="replace") in replaceable
    if file.is_symlink() or not (is_a_demos or (in_force is None and not file.exists())):
        return False
    file.write_text(text, encoding="utf-8")
    return True
