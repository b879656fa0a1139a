"""The bank's own tables. They share the ledger's database, so a command's writes and its events commit together."""

from sqlalchemy import BigInteger, Boolean, CheckConstraint, Column, Integer, MetaData, Table, Text

metadata = MetaData()

customers = Table(
    "customers",
    metadata,
    Column("id", Text, primary_key=True),
    Column("suspended", Boolean, nullable=False, default=False),
)

accounts = Table(
    "accounts",
    metadata,
    Column("number", Text, primary_key=True),
    Column("customer", Text, nullable=False, index=True),
    Column("balance", BigInteger, CheckConstraint("balance >= 0"), nullable=False),
    Column("status", Text, nullable=False, default="open"),
)

transfers = Table(
    "transfers",
    metadata,
    Column("reference", Text, primary_key=True),
    Column("source", Text, nullable=False),
    Column("target", Text, nullable=False),
    Column("amount", BigInteger, nullable=False),
    Column("status", Text, nullable=False, default="requested"),
)

scheduled_payments = Table(
    "scheduled_payments",
    metadata,
    Column("id", Text, primary_key=True),
    Column("source", Text, nullable=False),
    Column("target", Text, nullable=False),
    Column("amount", BigInteger, nullable=False),
    Column("attempts", Integer, nullable=False, default=0),
    Column("max_attempts", Integer),
)

reviews = Table(
    "reviews",
    metadata,
    Column("id", Text, primary_key=True),
    Column("account", Text, nullable=False),
)
