"""Example applications, each with a ledger that the real engine has filled."""

import os
import shlex
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol

from sagaops import App, ConfigurationError, LedgerUnavailableError, NotFoundError
from sagaops.demo.folder import configure, start_afresh

NAMES = ("shop", "banking", "travel")
_OVERRIDES = ("SAGAOPS_DB", "SAGAOPS_APP", "SAGAOPS_PROFILE")


class Story(Protocol):
    @property
    def suggestions(self) -> Sequence[tuple[str, str]]: ...
    def build(self) -> None: ...
    def go_on(self, app: App) -> None: ...


@dataclass(frozen=True)
class Demo:
    name: str
    database: Path
    app: App
    configuration: Path | None
    """The sagaops.toml that was written. None if the folder has a configuration of its own."""
    _story: Story

    @property
    def suggestions(self) -> list[tuple[str, str]]:
        """Commands to try in the demo's folder, each with its purpose. They never lead to another database."""
        is_found = self.configuration and not any(os.environ.get(name) for name in _OVERRIDES)
        options = [] if is_found else ["--db", self.database.name, "--app", _app_path(self.name)]
        program = shlex.join(["sagaops", *options])
        return [(f"{program} {command}", purpose) for command, purpose in self._story.suggestions]

    @contextmanager
    def live(self) -> Iterator[None]:
        """Runs a worker and a trickle of new work, on threads."""
        worker, closing = self.app.worker(8), threading.Event()

        def trickle() -> None:
            while not closing.wait(0.5):
                with suppress(LedgerUnavailableError):
                    self._story.go_on(self.app)

        threads = [threading.Thread(target=target, daemon=True) for target in (worker.run, trickle)]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            closing.set()
            worker.stop()
            for thread in threads:
                thread.join()
            self.app.close()


def build(name: str, folder: Path, *, configuration_in_force: Path | None, **size: int) -> Demo:
    """Builds the demo's ledger in `folder`, anew if it is there. `size` is `orders`, `transfers` or `trips`."""
    if name not in NAMES:
        raise NotFoundError(f"There is no demo {name!r}. Choose one of {', '.join(NAMES)}.")
    database, file = folder.absolute() / _database_name(name), folder.absolute() / "sagaops.toml"
    try:
        start_afresh(database)
        written = configure(file, _toml(name), configuration_in_force, [_toml(each) for each in NAMES])
    except OSError as error:
        raise ConfigurationError(f"The demo cannot write in {folder}: {error.strerror}. Try another folder.") from None
    package: Any = import_module(f"sagaops.demo.{name}")
    story: Story = getattr(import_module(f"sagaops.demo.{name}.trade"), f"{name.title()}Trade")(database, **size)
    story.build()
    return Demo(name, database, App(database, package.app.sagas, package.app.domains), file if written else None, story)


def _database_name(name: str) -> str:
    return f"sagaops-{name}.db"


def _app_path(name: str) -> str:
    return f"sagaops.demo.{name}:app"


def _toml(name: str) -> str:
    return f'# Written by `sagaops demo {name}`.\ndb = "{_database_name(name)}"\napp = "{_app_path(name)}"\n'
