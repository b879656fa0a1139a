"""The `App` of a Django project."""

import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from django.db import connections
from sqlalchemy import event

from sagaops.integrations.django import local_commands, project
from sagaops.integrations.django.host_database import HostDatabase
from sagaops.integrations.django.orm_connections import OrmConnectionPool, installed, most_steps_on
from sagaops.integrations.django.publishers import DeferringPublisher, HarnessPublisher, JoiningPublisher
from sagaops.integrations.django.step_hook import OnOrmThread, retrying_lost_connection
from sagaops.integrations.django.transactions import is_in_application_block
from sagaops_engine.app import App
from sagaops_engine.definitions.catalog import Catalog
from sagaops_engine.errors import ConfigurationError, InputError
from sagaops_engine.operating.operator import Operator
from sagaops_engine.operating.queries.records import SagaInstance
from sagaops_engine.operating.queries.waiting import Waiters
from sagaops_engine.runtime.dispatcher import DispatchResult
from sagaops_engine.runtime.log_masking import log_masking
from sagaops_engine.settings import ActiveAttempt, Settings
from sagaops_engine.store.address import Address, DatabaseArgument
from sagaops_engine.store.database import Database
from sagaops_engine.store.emptying import delete_everything

if TYPE_CHECKING:
    from sagaops.testing.hosts import Host


@dataclass(frozen=True)
class _Binding:
    """The app's parts that depend on where the ledger is."""

    database: Database
    publisher: JoiningPublisher
    operator: Operator
    waiters: Waiters
    host: HostDatabase | None
    """Django's database, if the ledger is inside it."""
    orm_pool: OrmConnectionPool
    key: object = None


class DjangoApp(App):
    """It can be imported before Django is set up. It follows `DATABASES`, which test runners change after start-up."""

    def __init__(self) -> None:
        self.publish_listeners = []
        self.test_connections: list[Any] | None = None
        """Under a harness, the test's own Django connections."""
        self._project_binding: _Binding | None = None
        self._harness_binding: _Binding | None = None
        self._binding_lock = threading.Lock()

    def load(self) -> None:
        """Reads the project, so that a mistake in it shows when Django starts. It opens no database."""
        _ = self.settings, self.catalog, self._first_name

    @cached_property
    def alias(self) -> str:
        """The key in `DATABASES` of the database that holds the ledger."""
        return project.read_alias()

    @cached_property
    def settings(self) -> Settings:  # type: ignore[override]
        settings = project.read_settings()
        log_masking.add_words(settings.secret_keys)
        return replace(settings, around_step=(self.orm_hook, *settings.around_step))

    @cached_property
    def catalog(self) -> Catalog:  # type: ignore[override]
        sagas, domains = project.find_declarations()
        self.sagas, self.domains = tuple(sagas), tuple(domains)
        return Catalog(sagas, domains)

    @property
    def default_concurrency(self) -> int:  # type: ignore[override]
        return min(App.default_concurrency, *map(most_steps_on, connections.all()))

    @property
    def uses_test_database(self) -> bool:
        """Test runners rename the database once Django has started."""
        return bool(connections.settings[self.alias]["NAME"] != self._first_name)

    @property
    def database(self) -> Database:  # type: ignore[override]
        return self._binding.database

    @property
    def _publisher(self) -> JoiningPublisher:  # type: ignore[override]
        return self._binding.publisher

    @property
    def operator(self) -> Operator:  # type: ignore[override]
        self.store_committed_events()
        return self._binding.operator

    @property
    def waiters(self) -> Waiters:  # type: ignore[override]
        return self._binding.waiters

    def use_database(self, database: DatabaseArgument, *, create: bool = True) -> None:
        """Only a harness may move the ledger, since events and `local` commands would no longer commit with the ORM."""
        if self.test_connections is not None:
            self._harness_binding = self._bind(database, HarnessPublisher, None, OrmConnectionPool(keeps_open=False))
        elif database not in (self.database.address.engine, self.database.address.url):
            raise ConfigurationError(
                f"In a Django project the ledger is in DATABASES[{self.alias!r}]. "
                "Remove --db, SAGAOPS_DB and the db of sagaops.toml, or change SAGAOPS['DATABASE']."
            )

    def dispatch(self, *arguments: Any, **keywords: Any) -> DispatchResult:
        self._refuse_in_block("dispatch", "Publish an event, or dispatch outside the block (non_atomic_requests).")
        return super().dispatch(*arguments, **keywords)

    def wait(self, *arguments: Any, **keywords: Any) -> SagaInstance:
        self._refuse_in_block("wait", "Workers see an event once its block has committed, so wait after the block.")
        return super().wait(*arguments, **keywords)

    def drain(self) -> None:
        self._refuse_in_block("drain", "Call it after the block.")
        super().drain()

    def close(self) -> None:
        if binding := self._harness_binding or self._project_binding:
            binding.database.close()
            binding.orm_pool.close()

    def empty_ledger(self) -> None:
        """Deletes all that the project's ledger holds, and stores the definitions again."""
        if self.test_connections is None and self.database.revision() is not None:
            delete_everything(self.database)
            self.migrate()

    def orm_hook(self, attempt: ActiveAttempt) -> OnOrmThread:
        return OnOrmThread(self._using_orm(attempt))

    def harness_host(self) -> "Host":
        from sagaops.integrations.django.harness_host import DjangoHost

        return DjangoHost(self)

    def store_committed_events(self) -> None:
        """Under a harness, stores the events of the `atomic()` blocks that have ended."""
        if self._harness_binding and isinstance(publisher := self._harness_binding.publisher, HarnessPublisher):
            publisher.store_committed()

    @contextmanager
    def _using_orm(self, attempt: ActiveAttempt) -> Iterator[None]:
        binding = self._binding
        connections_in_use: AbstractContextManager[None]
        connections_in_use = installed(self.test_connections) if self.test_connections else binding.orm_pool.borrowed()
        with ExitStack() as stack:
            if local := local_commands.current.transaction:
                local.at_end.enter_context(connections_in_use)  # For `on_commit` callbacks too.
                if binding.host:
                    stack.enter_context(local_commands.on_ledger_connection(local, binding.host))
                else:
                    stack.enter_context(local_commands.beside_ledger_connection(local, self.alias))
            else:
                stack.enter_context(connections_in_use)
                stack.enter_context(retrying_lost_connection(self.alias, attempt.attempt))
            yield

    def _refuse_in_block(self, method: str, advice: str) -> None:
        """It would not see the block's rows, would wait for its locks, and would outlive its rollback."""
        for connection in connections.all(initialized_only=True):
            if is_in_application_block(connection):
                raise InputError(
                    f"app.{method} uses connections of its own, so it cannot run inside atomic(). {advice}"
                )
            if connection.in_atomic_block and self.test_connections is None:
                raise InputError(f"app.{method} cannot see the transaction of this test. Use Harness(app).")

    @cached_property
    def _first_name(self) -> object:
        """The database's name at start-up."""
        return connections.settings[self.alias]["NAME"]

    @property
    def _binding(self) -> _Binding:
        if self._harness_binding:
            return self._harness_binding
        given = connections.settings[self.alias]
        # With the process, since each fork of a test runner has its own copy of a database in memory.
        key = (given["NAME"], given["HOST"], given["PORT"], os.getpid() if "memory" in str(given["NAME"]) else None)
        if (binding := self._project_binding) and binding.key == key:
            return binding
        with self._binding_lock:
            if not (binding := self._project_binding) or binding.key != key:
                self.close()
                binding = self._project_binding = replace(self._bind_to_project(), key=key)
            return binding

    def _bind_to_project(self) -> _Binding:
        host, orm_pool = HostDatabase(self.alias), OrmConnectionPool(keeps_open=not self.uses_test_database)
        if host.is_in_memory:
            return self._bind(host.ledger_address(), DeferringPublisher, None, orm_pool)
        binding = self._bind(host.ledger_address(), JoiningPublisher, host, orm_pool)
        if self.uses_test_database:  # It is copied and dropped unannounced, which an open connection would prevent.
            event.listen(binding.database.engine, "checkin", lambda _, record: record.close())
        return binding

    def _bind(
        self,
        where: DatabaseArgument,
        kind: type[JoiningPublisher],
        host: HostDatabase | None,
        orm_pool: OrmConnectionPool,
    ) -> _Binding:
        address = Address.parse(where, self.settings.schema)
        database = local_commands.LendingDatabase(
            address, clock=self.settings.clock, create=host is None, kept_connections=self.settings.connections
        )
        publisher = kind(database, self.catalog, self.settings, self.publish_listeners)
        publisher.alias = self.alias
        return _Binding(
            database,
            publisher,
            Operator(database, catalog=self.catalog),
            Waiters(database, self.catalog),
            host,
            orm_pool,
        )
