"""What differs between the two databases in operators' queries: steering the planner, and reading JSON."""

from abc import ABC, abstractmethod
from typing import Any, TypeAlias

from sqlalchemy import (
    JSON,
    ColumnElement,
    Connection,
    Double,
    Numeric,
    Select,
    Text,
    any_,
    case,
    cast,
    func,
    literal_column,
    select,
    text,
)

from sagaops_engine.store.database import Database

Test: TypeAlias = ColumnElement[bool]
Expression: TypeAlias = ColumnElement[Any]
JsonPath: TypeAlias = tuple[str | int, ...]
"""Keys and indexes. A negative index counts from the end."""

NUMBER = r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]{1,3})?"


class SearchDialect(ABC):
    def __init__(self, database: Database) -> None:
        self._database = database

    @abstractmethod
    def keep_to_indexes(self, connection: Connection) -> None:
        """Call it first in a transaction. `planning` says why."""

    @abstractmethod
    def is_among(self, column: Expression, ids: Select[Any]) -> Test:
        """Looks each id up in the column's index."""

    @abstractmethod
    def equals_in_order(self, column: Expression, value: str) -> Test:
        """Equality on an index's first column, in a form that keeps the planner to that index's order."""

    @abstractmethod
    def lower_ascii(self, column: Expression) -> Expression:
        """The text with A to Z in lower case, and every other letter as it is."""

    @abstractmethod
    def json_text(self, document: Expression, path: JsonPath) -> Expression:
        """A string or a number in the document, as text. Null if it is missing."""

    @abstractmethod
    def json_is_among(self, document: Expression, path: JsonPath, literals: list[str]) -> Test:
        """Whether the value is one of these JSON literals. A missing value counts as null."""

    @abstractmethod
    def json_compares(self, document: Expression, path: JsonPath, comparison: str, number: str) -> Test:
        """Compares a number, or a string that holds one. Any other value fails the test."""

    @abstractmethod
    def json_has_member(self, document: Expression, within: str, key: str, value: str) -> Test:
        """Whether an object at any depth below the top-level key `within` has this key and value."""


class _SqliteSearch(SearchDialect):
    def __init__(self, database: Database) -> None:
        super().__init__(database)
        # SQLAlchemy drops a table's hint on SQLite. This changes the compiler of the ledger's own engine only.
        dialect, passes_hints = database.engine.dialect, {"get_from_hint_text": lambda _self, _table, hint: hint}
        dialect.statement_compiler = type("HintingCompiler", (dialect.statement_compiler,), passes_hints)

    def keep_to_indexes(self, connection: Connection) -> None:
        """Each query names its index."""

    def is_among(self, column: Expression, ids: Select[Any]) -> Test:
        return column.in_(ids)

    def equals_in_order(self, column: Expression, value: str) -> Test:
        return column == value

    def lower_ascii(self, column: Expression) -> Expression:
        return func.lower(column)

    def json_text(self, document: Expression, path: JsonPath) -> Expression:
        return cast(func.json_extract(document, self._path(path)), Text)

    def json_is_among(self, document: Expression, path: JsonPath, literals: list[str]) -> Test:
        # Asked for two paths, SQLite answers in JSON text, and so keeps every digit.
        twice = func.json_extract(document, self._path(path), self._path(path))
        return twice.in_([f"[{literal},{literal}]" for literal in literals])

    def json_compares(self, document: Expression, path: JsonPath, comparison: str, number: str) -> Test:
        value = func.json_extract(document, self._path(path))
        is_scalar = func.json_type(document, self._path(path)).in_(("integer", "real", "text"))
        is_number = case((func.json_valid(value) == 1, func.json_type(value))).in_(("integer", "real"))
        return is_scalar & is_number & cast(value, Double).bool_op(comparison)(float(number))

    def json_has_member(self, document: Expression, within: str, key: str, value: str) -> Test:
        members = func.json_tree(document, self._path((within,))).table_valued("key", "atom")
        return select(members).where(members.c.key == key, members.c.atom == value).correlate_except(members).exists()

    @staticmethod
    def _path(path: JsonPath) -> str:
        steps = (f'."{step}"' if isinstance(step, str) else f"[#{step}]" if step < 0 else f"[{step}]" for step in path)
        return "$" + "".join(steps)


class _PostgresSearch(SearchDialect):
    _DISCOURAGE = text(
        "SELECT " + ", ".join(f"set_config('enable_{way}', 'off', true)" for way in ("seqscan", "bitmapscan", "sort"))
    )

    def keep_to_indexes(self, connection: Connection) -> None:
        connection.execute(self._DISCOURAGE).all()

    def is_among(self, column: Expression, ids: Select[Any]) -> Test:
        return column == any_(func.array(ids.scalar_subquery()))  # Given IN, it would rather hash the whole table.

    def equals_in_order(self, column: Expression, value: str) -> Test:
        # Given an equality, it would drop the column from the order, and might walk the primary key.
        return (column >= value) & (column <= value)

    def lower_ascii(self, column: Expression) -> Expression:
        return func.lower(column.collate("C"))

    def json_text(self, document: Expression, path: JsonPath) -> Expression:
        return self._value(document, path).op("#>>", return_type=Text)(literal_column("'{}'"))

    def json_is_among(self, document: Expression, path: JsonPath, literals: list[str]) -> Test:
        return func.coalesce(cast(self._value(document, path), Text), "null").in_(literals)

    def json_compares(self, document: Expression, path: JsonPath, comparison: str, number: str) -> Test:
        digits = self.json_text(document, path)
        value = case((digits.regexp_match(f"^{NUMBER}$") & (func.length(digits) < 5000), cast(digits, Numeric)))
        return value.bool_op(comparison)(cast(number, Numeric))

    def json_has_member(self, document: Expression, within: str, key: str, value: str) -> Test:
        from sqlalchemy.dialects.postgresql import JSONB, JSONPATH

        path = cast(f"$.{within}.**.{key} ? (@ == $value)", JSONPATH)
        return func.jsonb_path_exists(cast(document, JSONB), path, cast({"value": value}, JSONB)).is_(True)

    @staticmethod
    def _value(document: Expression, path: JsonPath) -> Expression:
        # One step at a time, since `json_extract_path` would take a key for an index and an index for a key.
        value: Expression = cast(document, JSON)
        for step in path:
            value = (func.json_array_element if isinstance(step, int) else func.json_object_field)(value, step)
        return value


def search_dialect(database: Database) -> SearchDialect:
    dialects: dict[str, type[SearchDialect]] = {"sqlite": _SqliteSearch, "postgresql": _PostgresSearch}
    return dialects[database.dialect.name](database)
