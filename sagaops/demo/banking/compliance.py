"""A second domain. An app may load it or not."""

from sqlalchemy import insert

from sagaops import CommandRun, Domain
from sagaops.demo.banking.tables import reviews

compliance = Domain("Compliance")


@compliance.command("Review.Open", effect="local")
def open_review(command: CommandRun, number: str) -> None:
    command.connection.execute(insert(reviews).values(id=command.idempotency_key, account=number))
