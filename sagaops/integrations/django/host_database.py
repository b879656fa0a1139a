"""Turns an entry of `DATABASES` into the ledger's address."""

import asyncio
import os
import tempfile
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from django import db
from django.core.exceptions import ImproperlyConfigured
from sqlalchemy import URL, Engine, create_engine, event

from sagaops_engine.store.dialects.host_engines import current_defaults

_PREPARE_THRESHOLD = 5
"""psycopg's own default. Django turns prepared statements off for fear of poolers, which the ledger detects."""


class HostDatabase:
    """One of Django's databases, under the name that it has now.

    Django makes the ledger's connections, so they get its `OPTIONS`, role, time zone, SQL functions and
    `connection_created` receivers. That is also what lets the ORM run on one in a `local` command.
    """

    def __init__(self, alias: str) -> None:
        connection = db.connections[alias]
        if connection.vendor not in ("sqlite", "postgresql"):
            raise ImproperlyConfigured(
                f"sagaops keeps its ledger in SQLite or PostgreSQL, and the database {alias!r} is "
                f"{connection.display_name}. Name another in SAGAOPS['DATABASE']."
            )
        self.alias = alias
        self.is_in_memory: bool = connection.vendor == "sqlite" and connection.is_in_memory_db()
        self._lending = threading.local()
        self._wrapper_class, self._vendor = type(connection), connection.vendor
        self._name = connection.settings_dict["NAME"]

    def ledger_address(self) -> Engine | Path:
        """A ledger cannot be kept in memory, so beside a database that is, it gets a temporary file."""
        if self.is_in_memory:
            return Path(tempfile.mkdtemp(dir=_temporary_folder().name)) / "ledger.db"
        engine = create_engine(self._url())
        event.listen(engine, "do_connect", lambda *_: self._connect(current_defaults()))
        return engine

    @contextmanager
    def wrapping(self, driver: Any) -> Iterator[Any]:
        """A Django connection, for this thread, around one of the ledger's that is in a transaction."""
        wrapper = self._new_wrapper()
        wrapper.connection, wrapper.autocommit, self._lending.is_on = driver, False, True
        try:
            yield wrapper
        finally:
            wrapper.connection, self._lending.is_on = None, False

    def _new_wrapper(self, default_options: dict[str, Any] | None = None) -> Any:
        """An unopened Django connection that is outside Django's pool."""
        current = db.connections.settings[self.alias]
        options = {**(default_options or {}), **current["OPTIONS"]}
        options.pop("pool", None)
        return self._wrapper_class({**current, "NAME": self._name, "OPTIONS": options, "AUTOCOMMIT": True}, self.alias)

    def _url(self) -> URL:
        """It only names the ledger. `_connect` has the password and the rest."""
        if self._vendor == "sqlite":
            name = os.fspath(self._name)
            return URL.create(
                "sqlite", database=url2pathname(urlsplit(name).path) if name.startswith("file:") else name
            )
        given = db.connections.settings[self.alias]
        places = {"host": given["HOST"], "port": given["PORT"], "service": given["OPTIONS"].get("service")}
        query = {name: str(value) for name, value in places.items() if value}
        url = URL.create("postgresql+psycopg", given["USER"] or None, database=self._name or None)
        if "host" in query and not {"/", ","} & set(query["host"]):  # Neither a socket's folder nor a list.
            url = url.set(host=query.pop("host"), port=int(query.pop("port")) if "port" in query else None)
        return url.update_query_dict(query)

    def _connect(self, defaults: Mapping[str, Any]) -> Any:
        if not _is_on_event_loop():
            return self._connect_here(defaults)
        with ThreadPoolExecutor(1) as thread:  # Django refuses to connect on an event loop's thread.
            return thread.submit(self._connect_here, defaults).result()

    def _connect_here(self, defaults: Mapping[str, Any]) -> Any:
        if self._vendor == "sqlite":
            return _open(self._new_wrapper())
        wrapper = self._new_wrapper({**defaults, "prepare_threshold": _PREPARE_THRESHOLD})
        driver = _open(wrapper)
        for_orm, plain = driver.cursor_factory, wrapper.Database.Cursor

        def make_cursor(*arguments: Any, **keywords: Any) -> Any:
            """The ORM binds parameters on the client, and the ledger on the server."""
            return (for_orm if getattr(self._lending, "is_on", False) else plain)(*arguments, **keywords)

        driver.cursor_factory = make_cursor
        return driver


def _open(wrapper: Any) -> Any:
    try:
        wrapper.ensure_connection()  # Test runners make this raise in a test that may not use the database.
    except db.Error as error:
        wrapper.close()
        raise error.__cause__ or error from None  # The driver's own error, which the ledger knows.
    driver, wrapper.connection = wrapper.connection, None
    return driver


def _is_on_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


@cache
def _temporary_folder() -> "tempfile.TemporaryDirectory[str]":
    """It is deleted at exit, with the ledgers of the test processes that were forked from this one."""
    return tempfile.TemporaryDirectory(prefix="sagaops-", ignore_cleanup_errors=True)
