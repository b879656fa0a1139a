"""An annotation on a payload or an argument works, or `check` names it."""

import sys
from dataclasses import dataclass
from decimal import Decimal
from typing import TYPE_CHECKING, Annotated, NotRequired, Optional, TypedDict

import pydantic
import pytest

from sagaops import Domain, Saga, check, start_with
from sagaops_engine.definitions.catalog import Catalog
from tests.engine.shop import listener

if TYPE_CHECKING:
    from fractions import Fraction


class Line(TypedDict, total=False):
    price: Decimal


class Order(TypedDict):
    id: str
    lines: list[Line]
    gift: "NotRequired[Line | None]"
    extra: NotRequired[Annotated[Optional[dict[str, Line]], "any note"]]  # noqa: UP045


def saga_taking(annotation, heard):
    def hear(self, payload):
        heard.append(payload)

    hear.__annotations__["payload"] = annotation
    return type("Hearing", (Saga,), {"correlate_by": "id", "finish_with": "done", "hear": start_with("told")(hear)})


def test_a_typed_dict_is_validated_and_converted(drive):
    hearing = drive(saga_taking(Order, heard := []))
    assert check(hearing.app) == []
    hearing.send("told", lines=[{"price": "9.99"}, {}], extra={"wrap": {"price": 1}})
    assert heard == [{"id": "a", "lines": [{"price": Decimal("9.99")}, {}], "extra": {"wrap": {"price": Decimal(1)}}}]
    hearing.send("told", id="b", gift={"price": "dear"})
    assert "payload.lines: Field required" in hearing.row("told", "b").error
    assert "payload.gift.price" in hearing.row("told", "b").error


class Opaque: ...


@dataclass
class Unfinished:
    share: "Fraction"


class UnfinishedModel(pydantic.BaseModel):
    share: "Fraction"


class UnfinishedDict(TypedDict):
    share: "Fraction"


@dataclass
class Basket:
    line: Line


UNUSABLE = [
    *((each, "Import the type") for each in ("Fraction", list["Fraction"], "sys.Missing", "not a type")),
    *((each, "Import the type") for each in (Unfinished, UnfinishedModel, UnfinishedDict)),
    (Opaque, "Use a dataclass"),
    *([(Basket, "Import TypedDict from typing_extensions")] if sys.version_info < (3, 12) else []),
]


@pytest.mark.parametrize(("annotation", "fix"), UNUSABLE)
def test_check_names_an_annotation_that_would_fail_every_call(annotation, fix):
    def pay(command, amount): ...

    pay.__annotations__["amount"] = annotation
    bank = Domain("Bank")
    bank.command("Pay", effect="local")(pay)
    findings = check(Catalog([saga_taking(annotation, []), listener("told", [])], [bank]))
    assert [each.key for each in findings] == ["bad-annotation:Hearing.hear", "bad-annotation:Bank::Pay"]
    assert all(each.is_error and fix in each.message and each.source.file == __file__ for each in findings)


@pytest.mark.skipif(sys.version_info < (3, 14), reason="earlier versions evaluate annotations at once")
def test_a_forward_annotation_needs_no_quotes(drive):
    heard = []

    def by_id(payload: Fraction, event) -> Fraction:
        return payload["id"]

    class Early(Saga):
        correlate_by, finish_with = by_id, "done"

        @start_with("told")
        def hear(self: Early, payload: Later | None) -> Fraction:  # noqa: F821
            heard.append(payload)

    class Unimported(Saga):
        correlate_by, finish_with = "id", "done"

        @start_with("other")
        def hear(self, payload: list[Fraction]): ...

    @dataclass
    class Later:
        id: str

    early = drive(Early, Unimported)
    early.send("told")
    assert heard == [Later("a")]
    assert [each.key for each in check(early.app)] == ["bad-annotation:Unimported.hear"]
