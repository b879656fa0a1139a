"""What `Harness(app)` does in a Django test."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from django.db import connections, transaction

from sagaops.integrations.django.application import DjangoApp
from sagaops.integrations.django.orm_connections import installed
from sagaops.integrations.django.transactions import checkpoint_blocks
from sagaops.testing.hosts import Host


class DjangoHost(Host):
    """Steps use the test's own connections, so they see its rows and are rolled back with it."""

    def __init__(self, app: DjangoApp) -> None:
        self._app = app

    def prepare(self) -> None:
        app = self._app
        app.test_connections = connections.all()
        if app.orm_hook not in app.settings.around_step:  # The test has replaced the app's hooks.
            app.add_hook(app.orm_hook)

    def before_running(self) -> None:
        with installed(self._app.test_connections or ()):  # `wait_async` calls it on another thread.
            self._app.store_committed_events()

    @contextmanager
    def checkpoint(self) -> Iterator[Callable[[], None]]:
        self.before_running()
        aliases = [each.alias for each in connections.all() if each.in_atomic_block or each.alias == self._app.alias]
        with ExitStack() as stack:
            for alias in aliases:
                checkpoint_blocks.add(block := transaction.atomic(alias))
                stack.enter_context(block)
            savepoints = {alias: connections[alias].savepoint() for alias in aliases}

            def rewind() -> None:
                for alias, savepoint in savepoints.items():
                    connections[alias].set_rollback(False)
                    connections[alias].savepoint_rollback(savepoint)

            yield rewind
