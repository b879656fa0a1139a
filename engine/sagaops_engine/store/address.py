"""Reads the address of a ledger: a URL, a SQLite path or an Engine."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from sqlalchemy import URL, Engine, make_url
from sqlalchemy.exc import ArgumentError

from sagaops_engine.errors import ConfigurationError

DatabaseArgument: TypeAlias = str | os.PathLike[str] | URL | Engine

_FORMS = "Give a SQLite file's path, sqlite:///path.db or postgresql://user@host/database."


@dataclass(frozen=True)
class Address:
    url: URL
    schema: str | None
    """A PostgreSQL schema, from the `schema` setting or from `?schema=` in the URL."""
    engine: Engine | None
    """The application's own, if new connections can be made as it makes them."""

    @classmethod
    def parse(cls, database: DatabaseArgument, schema: str | None = None) -> "Address":
        url = _to_url(database)
        schema = schema or url.normalized_query.get("schema", (None,))[-1]
        url = url.difference_update_query(["schema"])
        backend = url.get_backend_name()
        if backend in ("postgresql", "postgres"):
            url = url.set(drivername="postgresql+psycopg")
            if schema and not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,62}", schema):
                raise ConfigurationError(f"The schema {schema!r} must be made of letters, digits and underscores.")
        elif backend == "sqlite":
            if url.database in (None, "", ":memory:") or "uri" in url.query:
                raise ConfigurationError("A SQLite ledger must be a plain file, so that it survives. Give its path.")
            if schema:
                raise ConfigurationError("SQLite has no schemas. Remove the schema, or give the ledger its own file.")
            url = url.set(drivername="sqlite+pysqlite", database=str(Path(url.database or "").expanduser().absolute()))
        else:
            raise ConfigurationError(f"A ledger cannot be kept in {backend!r}. {_FORMS}")
        same_driver = isinstance(database, Engine) and not database.dialect.is_async
        if isinstance(database, Engine) and same_driver and database.driver == url.get_driver_name():
            return cls(url, schema, database)
        return cls(url, schema, None)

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
    if not re.search(r"^[\w+]{2,}:|://|:[^\\]*@|\bpassword=", text):
        return URL.create("sqlite", database=text)
    # None of these errors repeats the text, which may hold a password.
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        raise ConfigurationError(f"The database URL cannot be read. {_FORMS}") from None
    if "@" in (url.host or "") or (url.get_backend_name() != "sqlite" and "@" in (url.database or "")):
        raise ConfigurationError("The database URL has a stray '@'. In a password, write '@' as %40 and '/' as %2F.")
    return url
