"""Reads the address of a ledger: a URL, a SQLite path or an Engine."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias
from urllib.parse import unquote

from sqlalchemy import URL, Engine, make_url
from sqlalchemy.exc import ArgumentError

from sagaops_engine.errors import ConfigurationError
from sagaops_engine.values.file_names import is_file_name

DatabaseArgument: TypeAlias = str | os.PathLike[str] | URL | Engine

_FORMS = "Give a SQLite file's path, sqlite:///path.db or postgresql://user@host/database."
_ENGINE_DRIVERS = ("psycopg", "psycopg2", "pysqlite")
"""The drivers of an Engine whose settings can be carried over to the ledger's own connections."""
_ASYNCPG_ONLY = (
    "async_fallback",
    "command_timeout",
    "max_cacheable_statement_size",
    "max_cached_statement_lifetime",
    "prepared_statement_cache_size",
    "statement_cache_size",
)
_LEAVES_DATABASE_QUOTED = make_url("sqlite:///%20").database != " "
"""SQLAlchemy 2.0 does. An address must lead to the same ledger whichever version a process has."""
_LIBPQ_HOSTS = re.compile(r"(?P<before>postgres[\w+]*://(?:[^/@]*@)?)(?P<hosts>[^/?@]*[,%][^/?@]*)(?P<after>[/?].*|)")
_HOST_AND_PORT = re.compile(r"\[?(?P<host>.*?)\]?(?::(?P<port>\d*))?")


@dataclass(frozen=True)
class Address:
    """Where a ledger is. Its URL always names the driver that the ledger's own connections use."""

    url: URL
    schema: str | None
    """A PostgreSQL schema, from the `schema` setting or from `?schema=` in the URL."""
    engine: Engine | None
    """The application's own, if it gave one. New connections are then made with its settings."""

    @classmethod
    def parse(cls, database: DatabaseArgument, schema: str | None = None) -> "Address":
        url = _to_url(database)
        schema = schema or url.normalized_query.get("schema", (None,))[-1]
        url = url.difference_update_query(["schema"])
        backend = url.get_backend_name()
        if backend in ("postgresql", "postgres"):
            url = _with_libpq_options(url).set(drivername="postgresql+psycopg")
            if schema and not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,62}", schema):
                raise ConfigurationError(f"The schema {schema!r} must be made of letters, digits and underscores.")
        elif backend == "sqlite":
            if url.database in (None, "", ":memory:") or "uri" in url.query:
                raise ConfigurationError("A SQLite ledger must be a plain file, so that it survives. Give its path.")
            if url.host or url.username:
                raise ConfigurationError("A SQLite URL has three slashes before its path, as in sqlite:///data/a.db.")
            if schema:
                raise ConfigurationError("SQLite has no schemas. Remove the schema, or give the ledger its own file.")
            url = url.set(drivername="sqlite+pysqlite", database=str(Path(url.database or "").expanduser().absolute()))
        else:
            raise ConfigurationError(f"A ledger cannot be kept in {backend!r}. {_FORMS}")
        if not isinstance(database, Engine):
            return cls(url, schema, None)
        if database.driver not in _ENGINE_DRIVERS or database.dialect.is_async:
            raise ConfigurationError(
                "An Engine must be synchronous and use psycopg, psycopg2 or sqlite3, or its settings would be lost. "
                "Give a URL that holds them, such as postgresql://user@host/database?sslmode=require."
            )
        return cls(url, schema, database)

    @property
    def path(self) -> Path | None:
        """The file, for SQLite."""
        return Path(self.url.database or "") if self.url.get_backend_name() == "sqlite" else None

    def __str__(self) -> str:
        """Safe to show: the query is left out too, since it can hold a password."""
        if self.path:
            return str(self.path)
        shown = {name: self.url.query[name] for name in ("host", "port", "service") if name in self.url.query}
        url = self.url.set(drivername="postgresql", query={**shown, **({"schema": self.schema} if self.schema else {})})
        return url.render_as_string(hide_password=True)

    __repr__ = __str__


def _to_url(database: DatabaseArgument) -> URL:
    if isinstance(database, Engine):
        return database.url
    if isinstance(database, URL):
        return database
    if not isinstance(database, str | os.PathLike) or not (text := os.fspath(database)):
        raise ConfigurationError(f"The database must be a URL, a path or a synchronous Engine. {_FORMS}")
    if is_file_name(text):
        return URL.create("sqlite", database=text)
    # None of these errors repeats the text, which may hold a password.
    try:
        url = _parse_url(text.strip())
        if url.database and _LEAVES_DATABASE_QUOTED:
            url = url.set(database=unquote(url.database))
    except (ArgumentError, ValueError):
        raise ConfigurationError(f"The database URL cannot be read, and it is no plain path either. {_FORMS}") from None
    if "@" in (url.host or "") or (url.get_backend_name() != "sqlite" and "@" in (url.database or "")):
        raise ConfigurationError("The database URL has a stray '@'. In a password, write '@' as %40 and '/' as %2F.")
    return url


def _parse_url(text: str) -> URL:
    """Also reads libpq's `one:5432,two:5433` and `%2Frun%2Fpostgresql`, which SQLAlchemy takes only in the query."""
    if not (parts := _LIBPQ_HOSTS.fullmatch(text)):
        return make_url(text)
    servers = [found for each in parts["hosts"].split(",") if (found := _HOST_AND_PORT.fullmatch(each))]
    query = {"host": ",".join(unquote(server["host"]) for server in servers)}
    if ports := ",".join(server["port"] or "" for server in servers):
        query["port"] = ports
    return make_url(parts["before"] + parts["after"]).update_query_dict(query)


def _with_libpq_options(url: URL) -> URL:
    """Translates the options of a URL that was written for asyncpg."""
    options = url.normalized_query
    url = url.difference_update_query(["ssl", "timeout", *_ASYNCPG_ONLY])
    if "ssl" in options:
        mode = options["ssl"][-1].lower().replace("_", "-")
        url = url.update_query_dict({"sslmode": {"true": "require", "false": "disable"}.get(mode, mode)})
    if "timeout" in options:
        url = url.update_query_dict({"connect_timeout": options["timeout"][-1]})
    return url
