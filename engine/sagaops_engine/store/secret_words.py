"""The words that applications have declared secret, so that operators who have only the database mask them too."""

from collections.abc import Collection

from sqlalchemy import Connection, select

from sagaops_engine.store.database import Database
from sagaops_engine.store.schema import secret_words


def read(connection: Connection) -> set[str]:
    return set(connection.execute(select(secret_words.c.word)).scalars())


def missing(database: Database, words: Collection[str]) -> set[str]:
    if not words:
        return set()
    with database.autocommit() as connection:
        return set(words) - read(connection)


def add(database: Database, words: Collection[str]) -> None:
    if new := missing(database, words):
        with database.write() as connection:
            write(database, connection, new)


def write(database: Database, connection: Connection, words: Collection[str]) -> None:
    """A word stays when the code drops it, since the values that it hid may still be stored."""
    if words:
        statement = database.dialect.upsert(secret_words).on_conflict_do_nothing()
        connection.execute(statement, [{"word": word} for word in sorted(words)])
