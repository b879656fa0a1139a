"""The options that say how an action is carried out."""

from dataclasses import dataclass
from typing import Annotated, Any

from typer import Option

from sagaops.cli import inputs
from sagaops.cli.session import Session


def _how(*names: str, help: str, metavar: str | None = None, **details: Any) -> Any:
    return Option(*names, help=help, metavar=metavar, rich_help_panel="How", **details)


@dataclass(frozen=True)
class BriefOptions:
    """The options of every action."""

    dry_run: Annotated[bool, _how("--dry-run", help="Say what would happen, and change nothing.")] = False
    reason: Annotated[str | None, _how("--reason", help="Why, for the audit trail.", metavar="TEXT")] = None
    yes: Annotated[bool, _how("--yes", "-y", help="Do not ask.")] = False


@dataclass(frozen=True)
class ActionOptions(BriefOptions):
    """The options of an action whose outcome can be waited for."""

    wait: Annotated[bool, _how("--wait", help="Wait for the outcome.")] = False
    timeout: Annotated[str, _how("--timeout", help="Stop waiting if nothing moves for this long.", metavar="TIME")] = (
        "5m"
    )

    @property
    def timeout_seconds(self) -> float:
        return inputs.seconds(self.timeout, "--timeout")

    def check(self, session: Session) -> None:
        """Refuses a bad format, a bad timeout or a read-only ledger, before anything is read or changed."""
        _ = session.results, self.timeout_seconds
        session.require_writable(unless=self.dry_run)


@dataclass(frozen=True)
class BulkOptions(ActionOptions):
    """The options of an action that can take a set."""

    canary: Annotated[
        int | None, _how("--canary", help="Run this many first, and halt if they fail.", metavar="N", min=1)
    ] = None
    rate: Annotated[float | None, _how("--rate", help="At most this many a second.", metavar="N")] = None
    limit: Annotated[int | None, _how("--limit", help="Act on no more than this many.", metavar="N", min=1)] = None
