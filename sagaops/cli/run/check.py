"""The command `check`."""

import os
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from sagaops.cli.exits import Code
from sagaops.cli.output.results import ResultLayout
from sagaops.cli.output.streams import Stream, toned
from sagaops.cli.session import Session
from sagaops_engine.values.text import counted

if TYPE_CHECKING:
    from sagaops_engine.checking.findings import Finding

_FIELDS = ("kind", "severity", "subject", "message", "file", "line", "count", "key")


def check_command(
    session: Session,
    live: Annotated[
        bool | None,
        Option("--live/--no-live", help="Compare the code with the live instances.", show_default="given a database"),
    ] = None,
    strict: Annotated[bool, Option("--strict", help="Exit 6 for warnings too.")] = False,
) -> Code:
    """Find mistakes in the app, and what a deploy would strand.

    It exits 6 if there is an error. Accept a finding by giving its key and a reason under allow in sagaops.toml.

    Examples:
      sagaops check --app shop.sagas:app
      sagaops check --profile production
    """
    from sagaops_engine.checking.checker import check

    results, app = session.results, session.load_app()
    live = bool(session.db) if live is None else live
    findings = check(app, allow=session.configuration.allow, live=live)
    errors = sum(finding.is_error for finding in findings)
    if results.is_for_people:
        for finding in findings:
            _show(session.stdout, finding)
        scope = counted(len(app.catalog.definitions), "declaration") + (f" against {app.database.address}" * live)
        found = (
            f"{counted(errors, 'error')}, {counted(len(findings) - errors, 'warning')}" if findings else "no findings"
        )
        session.stdout.prose(f"Checked {scope}: {found}.", "bad" if errors else "warning" if findings else "good")
        if not live:
            session.suggest("It read no ledger. Before a deploy, run", "check", "--live")
    else:
        results.many(ResultLayout(_FIELDS, ()), map(_record, findings))
    return Code.PROBLEM_FOUND if errors or (strict and findings) else Code.DONE


def _record(finding: "Finding") -> dict[str, Any]:
    return {name: getattr(finding.source if name in ("file", "line") else finding, name, None) for name in _FIELDS}


def _show(out: Stream, finding: "Finding") -> None:
    source = finding.source
    out.line(toned(finding.severity), " ", (finding.key, "strong"))
    out.prose(finding.message, "", "  ")
    if source:
        out.line((f"  {min(source.file, os.path.relpath(source.file), key=len)}:{source.line}", "quiet"))
    out.line()
