import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import Column, Integer, MetaData, Table, create_engine, text

from sagaops.integrations.alembic import include_name


def proposals(url, **options):
    """What autogenerate proposes to an application that has dropped one table from its models and added another."""
    engine, metadata = create_engine(url), MetaData()
    Table("invoices", metadata, Column("id", Integer, primary_key=True))
    with engine.begin() as connection:
        connection.execute(text("CREATE TABLE IF NOT EXISTS old_orders (id INTEGER)"))
        changes = compare_metadata(MigrationContext.configure(connection, opts=options), metadata)
    engine.dispose()
    return {(change[0], change[1].name) for change in changes}


OWN = {("add_table", "invoices"), ("remove_table", "old_orders")}


def test_autogenerate_leaves_the_ledger_alone_only_with_the_filter(make_app, database_url):
    make_app()
    assert ("remove_table", "sagaops_ledger") in proposals(database_url)
    assert proposals(database_url, include_name=include_name) == OWN


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
def test_the_filter_covers_a_ledger_in_its_own_schema(make_app, database_url):
    make_app(schema="sagas")
    assert ("remove_table", "sagaops_ledger") in proposals(database_url, include_schemas=True)
    assert proposals(database_url, include_schemas=True, include_name=include_name) == OWN
