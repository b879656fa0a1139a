"""`manage.py flush`, which `TransactionTestCase` also runs after each test."""

from typing import Any

from django.core.management.commands import flush
from django.db.models.signals import post_migrate

from sagaops.integrations.django import app


class FlushWithLedger(flush.Command):
    """Django's own, and then the ledger too. Its instances would otherwise refer to rows that are gone."""

    def handle(self, **options: Any) -> None:
        # Django's command returns the same whether the user has agreed or not. Only after a yes does it send this.
        signals: list[object] = []

        def note(**_: object) -> None:
            signals.append(post_migrate)

        post_migrate.connect(note)
        try:
            super().handle(**options)
        finally:
            post_migrate.disconnect(note)
        if options["database"] == app.alias and (signals or not options["interactive"]):
            app.empty_ledger()


Command = FlushWithLedger  # The name that Django looks for.
