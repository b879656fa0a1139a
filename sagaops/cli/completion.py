"""Values for shell completion. Where the ledger or the configuration cannot be read, there are simply none."""

from collections.abc import Callable, Iterable
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from typer import Context

from sagaops.cli import configuration
from sagaops.cli.output.results import OutputFormat
from sagaops_engine import operating
from sagaops_engine.errors import SagaopsError

if TYPE_CHECKING:
    from sagaops_engine.operating import Operator


def formats() -> list[str]:
    return list(get_args(OutputFormat))


def statuses() -> list[str]:
    return list(operating.CHOICES["rows", "status"])


def profiles() -> list[str]:
    try:
        return configuration.profile_names(Path.cwd())
    except SagaopsError:
        return []


def sagas(ctx: Context) -> list[str]:
    return _from_ledger(ctx, lambda operator: operator.sagas())


def states(ctx: Context) -> list[str]:
    def of_sagas(operator: "Operator") -> Iterable[str]:
        wanted = ctx.params.get("saga")
        return (s for name, each in operator.outlines().items() if wanted in (None, name) for s in each.states)

    return _from_ledger(ctx, of_sagas)


def _from_ledger(context: Context, read: "Callable[[Operator], Iterable[str]]") -> list[str]:
    from sagaops.cli.session import Session, Shared

    before, after = (
        Shared(**{each.name: level.params.get(each.name) or each.default for each in fields(Shared)})  # type: ignore[arg-type]
        for level in (context.find_root(), context)
    )
    try:
        with Session(after.over(before)) as session:
            return sorted({name for name in read(session.operator) if name.isprintable()})
    except SagaopsError:
        return []
