"""An application's sagas and domains, bound to one ledger."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, Unpack

from sqlalchemy import Connection

from sagaops_engine.checking.registration import registered_sagas
from sagaops_engine.decisions.publications import Publication
from sagaops_engine.definitions.catalog import Catalog
from sagaops_engine.definitions.domain import Domain
from sagaops_engine.definitions.saga import BaseSaga
from sagaops_engine.errors import ConfigurationError, NotFoundError, suggestion
from sagaops_engine.operating.operator import Operator
from sagaops_engine.operating.queries.records import SagaInstance
from sagaops_engine.operating.queries.sets import InstanceSet
from sagaops_engine.operating.queries.waiting import DEFAULT_TIMEOUT, Until, Waiters
from sagaops_engine.operating.shared.wording import span
from sagaops_engine.runtime import leases
from sagaops_engine.runtime.dispatcher import DispatchResult, dispatch
from sagaops_engine.runtime.log_masking import log_masking
from sagaops_engine.runtime.publisher import Event, Publisher, PublishHook, PublishListener, inside_hooks, with_headers
from sagaops_engine.runtime.session import WorkerSession
from sagaops_engine.runtime.worker import DEFAULT_CONCURRENCY, Worker
from sagaops_engine.settings import Settings, SettingsArguments, StepHook
from sagaops_engine.store import retention, secret_words, versions
from sagaops_engine.store.address import Address, DatabaseArgument
from sagaops_engine.store.database import Database
from sagaops_engine.store.publishing import Receipt
from sagaops_engine.values.text import counted
from sagaops_engine.values.times import Duration, to_micros, to_seconds

if TYPE_CHECKING:
    import sqlite3

    from sqlalchemy.ext.asyncio import AsyncConnection, AsyncSession
    from sqlalchemy.orm import Session


class PsycopgConnection(Protocol):
    """A connection of psycopg or psycopg2, for the type checker of an application that may have neither."""

    @property
    def info(self) -> Any: ...
    def fileno(self) -> int: ...


Transaction: TypeAlias = "Connection | Session | sqlite3.Connection | PsycopgConnection | None"
AsyncTransaction: TypeAlias = "AsyncConnection | AsyncSession | PsycopgConnection | None"
Headers: TypeAlias = Mapping[str, str] | None

_NOTHING_TO_ADD = nullcontext()


class App:
    """Opens nothing until it is used. One App may be shared by threads, and survives a fork."""

    publish_hooks: tuple[PublishHook, ...] = ()
    """Integrations wrap these around each publish and dispatch, as tracing does to add its headers."""
    default_concurrency = DEFAULT_CONCURRENCY

    def __init__(
        self,
        database: DatabaseArgument,
        sagas: Iterable[type[BaseSaga[Any]]] = (),
        domains: Iterable[Domain] = (),
        **settings: Unpack[SettingsArguments],
    ) -> None:
        self.settings = Settings.parse(settings)
        log_masking.add_words(self.settings.secret_keys)
        if isinstance(sagas, type) or isinstance(domains, Domain):
            raise ConfigurationError("sagas and domains are lists, as in App(database, sagas=[OrderSaga]).")
        self.sagas, self.domains = tuple(sagas), tuple(domains)
        self.catalog = Catalog(self.sagas, self.domains)
        registered_sagas.update(self.sagas)
        self.publish_listeners: list[PublishListener] = []
        self.use_database(database)

    def use_database(self, database: DatabaseArgument, *, create: bool = True) -> None:
        """Points this app at another ledger. Without `create`, a missing SQLite file is an error."""
        address = Address.parse(database, self.settings.schema)
        self.database = Database(
            address, clock=self.settings.clock, create=create, kept_connections=self.settings.connections
        )
        self._publisher = Publisher(self.database, self.catalog, self.settings, self.publish_listeners)
        self.operator = Operator(self.database, catalog=self.catalog)
        self.waiters = Waiters(self.database, self.catalog)

    def add_hook(self, hook: StepHook) -> None:
        """Puts an `around_step` hook outside those that the app has. Workers that were made earlier do not get it."""
        hooks = Settings.parse({"around_step": [hook, *self.settings.around_step]}).around_step
        self.settings = replace(self.settings, around_step=hooks)

    def note_copies_of(self, secret_keys: Iterable[str]) -> None:
        """Adds secret words, such as those of `sagaops.toml`, for this process alone. The ledger does not get them."""
        self.settings = replace(self.settings, local_secret_keys=tuple(secret_keys))
        self._publisher.traced_keys = self.settings.traced_keys

    def migrate(self) -> bool:
        """Creates or upgrades the tables and stores the definitions. Says whether the tables changed."""
        changed = self.database.migrate()
        secret_words.add(self.database, self.settings.secret_keys)
        versions.store_outlines(self.database, self.catalog.outlines.values(), self.settings.retention, as_current=True)
        return changed

    def publish(
        self,
        event: str,
        payload: object,
        *,
        connection: Transaction = None,
        event_id: object = None,
        headers: Headers = None,
    ) -> list[Receipt]:
        """Stores the event for every recipient: in the transaction of `connection`, or else on disk on return.

        `headers` go with it and with all that follows from it, and play no part in telling duplicates.
        """
        publications = [self._publisher.check(event, payload, event_id)]
        with self._sending(publications, headers):
            return self._publisher.publish(publications, connection)

    def publish_many(
        self, events: Iterable[Event], *, connection: Transaction = None, headers: Headers = None
    ) -> list[Receipt]:
        """Stores all of the events in one transaction, or none. The receipts are in the events' order."""
        publications = self._publisher.check_many(events)
        with self._sending(publications, headers, is_batch=True):
            return self._publisher.publish(publications, connection)

    async def publish_async(
        self,
        event: str,
        payload: object,
        *,
        connection: AsyncTransaction = None,
        event_id: object = None,
        headers: Headers = None,
    ) -> list[Receipt]:
        """As `publish`, without blocking the event loop."""
        publications = [self._publisher.check(event, payload, event_id)]
        with self._sending(publications, headers):
            return await self._publisher.publish_async(publications, connection)

    async def publish_many_async(
        self, events: Iterable[Event], *, connection: AsyncTransaction = None, headers: Headers = None
    ) -> list[Receipt]:
        """As `publish_many`, without blocking the event loop."""
        publications = self._publisher.check_many(events)
        with self._sending(publications, headers, is_batch=True):
            return await self._publisher.publish_async(publications, connection)

    def wait(
        self,
        saga: str | type[BaseSaga[Any]],
        correlation_id: object,
        until: Until = None,
        timeout: Duration | None = DEFAULT_TIMEOUT,
    ) -> SagaInstance:
        """Returns the instance once it is finished or suspended, or has been in a state of `until`.

        Raises TimeoutError after `timeout`. None waits for ever.
        """
        return self.waiters.wait(saga, correlation_id, until, timeout)

    async def wait_async(
        self,
        saga: str | type[BaseSaga[Any]],
        correlation_id: object,
        until: Until = None,
        timeout: Duration | None = DEFAULT_TIMEOUT,
    ) -> SagaInstance:
        """As `wait`, without blocking the event loop."""
        return await self.waiters.wait_async(saga, correlation_id, until, timeout)

    def recipients(self, event: str, payload: object, event_id: object = None, headers: Headers = None) -> list[str]:
        """Who in this app would get the event. It raises what `publish` would for bad input, and uses no database."""
        rows = self._publisher.check(event, payload, event_id, headers).rows
        return [row.saga for row in rows if row.reason is None]

    def dispatch(
        self, command: str, arguments: object = None, *, idempotency_key: object = None, headers: Headers = None
    ) -> DispatchResult:
        """Runs a command once, and then its reactions. Raises the command's own refusal or error."""
        self._publisher.store_outlines()
        given = {} if arguments is None else arguments
        name = self.catalog.command(command).name if self.publish_hooks else command
        with inside_hooks(self.publish_hooks, "dispatch", [name], headers) as sent:
            return dispatch(self.database, self.catalog, self.settings, command, given, idempotency_key, sent)

    def worker(
        self,
        concurrency: int | None = None,
        *,
        sagas: Iterable[str | type[BaseSaga[Any]]] | None = None,
        maintenance: bool = True,
        grace: Duration | None = None,
    ) -> Worker:
        """Makes a worker. `sagas` limits it to those, and without `maintenance` it prunes nothing.

        Once it is asked to stop, it gives up on the steps that are still running after `grace`.
        """
        concurrency = self.default_concurrency if concurrency is None else concurrency
        if type(concurrency) is not int or concurrency < 1:
            raise ConfigurationError(f"concurrency must be a whole number from 1 up, not {concurrency!r}.")
        try:
            grace_seconds = None if grace is None else to_seconds(grace)
        except ValueError as error:
            raise ConfigurationError(f"grace {error}.") from None
        names = None if sagas is None else {self._name_of(saga) for saga in sagas}
        session = WorkerSession(self.database, self.catalog, self.settings, concurrency=concurrency, sagas=names)
        return Worker(session, maintenance=maintenance, grace=grace_seconds)

    def drain(self) -> None:
        """Works in this process until nothing is due or running."""
        self.worker(maintenance=False).work(drain=True)

    def instances(self, saga: str | type[BaseSaga[Any]] | None = None) -> InstanceSet:
        """The instances of one saga or process manager, or of all. `operator` has the rest of the operator API."""
        return self.operator.instances(saga)

    def sweep(self) -> int:
        """Frees the work of dead workers, and returns how many there were."""
        return leases.sweep(self.database)

    def prune(self, older_than: Duration | None = None, *, reason: str | None = None) -> int:
        """Deletes instances that finished longer ago than their own app's `retention`, and returns how many.

        `older_than` stands in for the retention of everything in the ledger. That is recorded in the audit trail.
        """
        if older_than is not None:
            age = to_micros(Settings.parse({"retention": older_than}).retention)
            # Recorded first, so that a pruning that is cut short leaves its entry too.
            doomed = counted(self.operator.prunable(older_than), "instance")
            self.operator.record(retention.PRUNE, f"{doomed} that finished more than {span(age)} ago", reason)
            return sum(retention.prune(self.database, age))
        return sum(retention.prune(self.database, to_micros(self.settings.retention), self.catalog.definitions))

    def close(self) -> None:
        """Closes idle connections. The app can still be used afterwards."""
        self.database.close()

    @contextmanager
    def publishing_by_hand(self, event: str, headers: Headers) -> Iterator[Headers]:
        """Puts an operator's `publish` inside this app's hooks, yields their headers, and then tells its listeners."""
        self._publisher.store_outlines()
        with inside_hooks(self.publish_hooks, "publish", [event], headers) as sent:
            yield sent
        for listener in self.publish_listeners:
            listener(None)

    def _sending(
        self, publications: list[Publication], headers: Headers, is_batch: bool = False
    ) -> AbstractContextManager[None]:
        if headers is None and not self.publish_hooks:
            return _NOTHING_TO_ADD
        return with_headers(self.publish_hooks, publications, headers, is_batch=is_batch)

    def _name_of(self, saga: str | type[BaseSaga[Any]]) -> str:
        name = saga if isinstance(saga, str) else saga.__name__
        if name not in self.catalog.definitions:
            raise NotFoundError(f"This app has no saga {name!r}. {suggestion(name, self.catalog.definitions)}")
        return name
