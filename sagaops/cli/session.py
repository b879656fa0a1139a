"""Holds one command's streams, settings, application and operator."""

import os
import re
import sys
from collections.abc import Iterable
from contextlib import ExitStack
from contextvars import ContextVar
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self, cast, get_args

from typer import Option

from sagaops.cli import completion, configuration
from sagaops.cli.exits import UsageError, UserCodeError
from sagaops.cli.loading import load_app
from sagaops.cli.option_checks import given_twice
from sagaops.cli.output.results import OutputFormat, Results
from sagaops.cli.output.streams import ErrorStream, Stream
from sagaops_engine import operating
from sagaops_engine.errors import ConfigurationError, ReadOnlyError, suggestion

if TYPE_CHECKING:
    from sagaops_engine.app import App
    from sagaops_engine.operating import DatabaseArgument, Operator
    from sagaops_engine.values.masking import Masker

host_app: ContextVar[str | None] = ContextVar("sagaops_host_app", default=None)
"""It wins over the app and the db of the environment and of `sagaops.toml`."""


def _shared(name: str, help: str, **details: Any) -> Any:
    return Option(name, help=help, rich_help_panel="Shared options", show_default=False, **details)


@dataclass(frozen=True)
class Shared:
    """The options that every command takes, before or after its name."""

    db: Annotated[str | None, _shared("--db", "The ledger: a URL or a SQLite file.", metavar="URL")] = None
    app: Annotated[str | None, _shared("--app", "The application, as module:attribute.", metavar="APP")] = None
    profile: Annotated[
        str | None,
        _shared("--profile", "A profile of sagaops.toml.", metavar="NAME", autocompletion=completion.profiles),
    ] = None
    read_only: Annotated[bool, _shared("--read-only", "Refuse every write.")] = False
    reveal: Annotated[bool, _shared("--reveal", "Show values that look secret.")] = False
    format: Annotated[
        str | None,
        _shared("--format", "table, json, jsonl or csv.", metavar="FORMAT", autocompletion=completion.formats),
    ] = None
    json: Annotated[bool, _shared("--json", "Short for --format json.")] = False

    def over(self, earlier: Self) -> Self:
        """Joins these, from after the command's name, to those from before it."""
        given = {name: value for name, value in asdict(self).items() if value not in (None, False)}
        for name, value in given.items():
            if getattr(earlier, name) not in (None, False, value):
                raise given_twice(f"--{name}")
        return replace(earlier, **given)


class Session(ExitStack):
    def __init__(self, shared: Shared) -> None:
        super().__init__()
        self.shared, self._host_app = shared, host_app.get()
        self.stdout = Stream(sys.stdout)
        self.stderr = ErrorStream(sys.stderr, self.stdout)
        self.callback(self.stdout.flush)

    @cached_property
    def configuration(self) -> configuration.Configuration:
        return configuration.load(Path.cwd(), self._given("profile"))

    def _given(self, name: str) -> str | None:
        """Returns a setting from its option, or else from its environment variable."""
        value: str | None = getattr(self.shared, name)
        if value == "":
            raise UsageError(f"--{name} is empty. Give it a value, or leave it out.")
        return value or os.environ.get(f"SAGAOPS_{name.upper()}") or None

    @cached_property
    def db(self) -> str | None:
        if self._host_app and self.shared.db is None and not self.shared.profile:
            return None
        given, configured = self._given("db"), self.configuration.db
        if self.shared.profile and not self.shared.db and given and configured not in (None, given):
            self.stderr.warning(f"SAGAOPS_DB is set, and wins over the db of the profile {self.shared.profile}.")
        return given or configured

    @property
    def profile(self) -> str | None:
        """The profile whose ledger this is. None if an option or a variable has named another database."""
        return self._given("profile") if self.configuration.db in (None, self.db) else None

    @property
    def app_name(self) -> str | None:
        if self._host_app and self.shared.app is None:
            return self._host_app
        return self._given("app") or self.configuration.app

    @property
    def read_only(self) -> bool:
        return self.shared.read_only or self.configuration.read_only

    def require_writable(self, *, unless: bool = False) -> None:
        if self.read_only and not unless:
            source = "--read-only was given" if self.shared.read_only else f"{self.configuration.file} sets read_only"
            raise ReadOnlyError(f"This command writes, and {source}. Nothing was changed.")

    def format_among(self, formats: Iterable[str]) -> str:
        """The format that was asked for, or else the first."""
        choices, given = list(formats), self.shared.format
        if self.shared.json and given not in (None, "json"):
            raise UsageError(f"--json and --format {given} disagree. Give one of them.")
        wanted = "json" if self.shared.json else choices[0] if given is None else given
        if wanted not in choices:
            raise UsageError(f"This command has no format {wanted!r}. {suggestion(wanted, choices)}")
        return wanted

    @cached_property
    def results(self) -> Results:
        return Results(cast(OutputFormat, self.format_among(get_args(OutputFormat))), self.stdout, self.stderr)

    def load_app(self, *, create: bool = False) -> "App":
        """Imports the application. With `create`, a missing SQLite file is created."""
        if not (name := self.app_name):
            raise UsageError("This command needs your application. Give --app module:attribute, or set SAGAOPS_APP.")
        file = self.configuration.file
        app = load_app(name, file.parent if file and not self._given("app") else Path.cwd())
        app.note_copies_of(self.configuration.secret_keys)
        if self.db or not create:
            app.use_database(self.db or _own_database(app), create=create)
        self.callback(app.close)
        return app

    def app_without_code(self) -> "App":
        """For what needs only the ledger, which knows the consumers and their retention."""
        from sagaops_engine.app import App

        app = App(self.required_db())
        app.use_database(self.required_db(), create=False)
        self.callback(app.close)
        return app

    @cached_property
    def operator(self) -> "Operator":
        """The operator API. The application is imported only if no database is named."""
        return self.operator_for(None if self.db or not self.app_name else self.load_app())

    def masker_for(self, app: "App | None") -> "Masker":
        from sagaops_engine.values.masking import SECRET_WORDS, Masker

        words = (*SECRET_WORDS, *self.configuration.secret_keys, *(app.settings.secret_keys if app else ()))
        return Masker(() if self.shared.reveal else words)

    def operator_for(self, app: "App | None") -> "Operator":
        return self.enter_context(
            operating.Operator(
                _own_database(app) if app else self.required_db(),
                schema=app.database.address.schema if app else None,
                read_only=self.read_only,
                mask=self.masker_for(app).keys.words,
                note_copies_of=self.configuration.secret_keys,
                clock=app.settings.clock if app else None,
                catalog=app.catalog if app else None,
            )
        )

    def required_db(self) -> str:
        if not self.db:
            raise UsageError(
                "No database is named. Give --db URL_OR_PATH or --app module:attribute, or set SAGAOPS_DB.\n"
                "To start a project here, run: sagaops init. To look around first, run: sagaops demo"
            )
        return self.db

    def next_command(self, line: "operating.CommandLine") -> str:
        """Spells a line with this command's --db, --app and --profile, so that it reaches the same ledger."""
        shared = self.shared
        given = {"--db": shared.db and _without_password(shared.db), "--app": shared.app, "--profile": shared.profile}
        options = [word for name, value in given.items() for word in operating.option(name, value)]
        return str(operating.CommandLine(tuple((*options, *each) for each in line.commands)))

    def helpful_app(self) -> "App | None":
        """For a command that can do without the code. Given a database, code that does not import must not stop it."""
        try:
            return self.load_app() if self.app_name else None
        except (UserCodeError, ConfigurationError):
            if self.shared.app or not self.db:
                raise
            self.operator.sagas()  # If the address is at fault, this says so.
            self.stderr.warning(f"{self.app_name} cannot be loaded, so its hooks do not run. The database is enough.")
            return None

    def suggest_why(self, saga: str, correlation_id: str) -> None:
        self.stderr.command(self.next_command(operating.about("why", saga, [correlation_id])), "For what to do next")

    def suggest(self, purpose: str, *arguments: object) -> None:
        self.stderr.command(self.next_command(operating.command_line(*arguments)), purpose)


def _own_database(app: "App") -> "DatabaseArgument":
    address = app.database.address
    return address.engine or address.url.update_query_dict({"schema": address.schema} if address.schema else {})


def _without_password(database: str) -> str:
    """Removes a URL's password. Stars would break the command where libpq finds the password by itself."""
    if not database.startswith("postgres"):
        return database
    bare = re.sub(r"(://[^:/]*):[^@]*@", r"\1@", database, count=1)
    return re.sub(r"(?<=[?&])(ssl)?password=[^&]*&?", "", bare).rstrip("?&")
