"""What the checker reports, and the allow-list that takes findings off the report."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Final

from sagaops_engine.definitions.functions import Source
from sagaops_engine.errors import ConfigurationError


class Severity(StrEnum):
    ERROR = "error"
    WARNING = "warning"


class FindingKind(StrEnum):
    NEVER_EMITTED = "never-emitted"
    UNKNOWN_COMMAND = "unknown-command"
    BAD_ARGUMENTS = "bad-arguments"
    BAD_ANNOTATION = "bad-annotation"
    UNREACHABLE_STATE = "unreachable-state"
    UNREACHABLE_REFUSED_LEG = "unreachable-refused-leg"
    BAD_JUMP = "bad-jump"
    BAD_SCHEDULE = "bad-schedule"
    BAD_DEADLINE = "bad-deadline"
    UNBOUND_ALIAS = "unbound-alias"
    UNKNOWN_CHILD = "unknown-child"
    ENDLESS_LOOP = "endless-loop"
    DOMAIN_NOT_LOADED = "domain-not-loaded"
    USELESS_COMPENSATION = "useless-compensation"
    MISSING_UNDO = "missing-undo"
    DEAD_END = "dead-end"
    REMINDER_MOVES_ON = "reminder-moves-on"
    POLICY_CYCLE = "policy-cycle"
    UNHEARD_EVENT = "unheard-event"
    UNREGISTERED_SAGA = "unregistered-saga"
    UNPROBED_SERVICE = "unprobed-service"
    STALE_ALLOW = "stale-allow"
    GONE_DECLARATION = "gone-declaration"
    GONE_STATE = "gone-state"
    GONE_COMPENSATION = "gone-compensation"
    GONE_COMMAND = "gone-command"
    GONE_EVENT = "gone-event"
    GONE_STEP = "gone-step"
    GONE_FIELD = "gone-field"
    CHANGED_CONTEXT = "changed-context"
    CHANGED_TO_END = "changed-to-end"
    CHANGED_STATE = "changed-state"
    CHANGED_CHAIN = "changed-chain"


_LIVE_KINDS: Final = frozenset(kind for kind in FindingKind if kind.startswith(("gone-", "changed-")))


@dataclass(frozen=True)
class Finding:
    kind: FindingKind
    severity: Severity
    subject: str
    """What it is about, in names only, so that it stays the same when lines move."""
    message: str
    source: Source | None
    """None where the code has no line for it."""
    count: int | None = None
    """For a finding about live instances, how many."""

    @property
    def key(self) -> str:
        """Its name in an allow-list."""
        return f"{self.kind}:{self.subject}"

    @property
    def is_error(self) -> bool:
        return self.severity is Severity.ERROR

    def __str__(self) -> str:
        place = f"{self.source.file}:{self.source.line}: " if self.source else ""
        return f"{place}{self.severity}: {self.message} [{self.key}]"


def error(kind: FindingKind, subject: str, message: str, source: Source | None, count: int | None = None) -> Finding:
    return Finding(kind, Severity.ERROR, subject, message, source, count)


def warning(kind: FindingKind, subject: str, message: str, source: Source | None, count: int | None = None) -> Finding:
    return Finding(kind, Severity.WARNING, subject, message, source, count)


def to_allow_list(allow: object) -> Mapping[str, str]:
    if not isinstance(allow, Mapping):
        raise ConfigurationError(
            'allow maps findings to reasons, as in {"dead-end:Onboarding.declined": "it is final"}.'
        )
    for key, reason in allow.items():
        if not (isinstance(key, str) and isinstance(reason, str) and reason.strip()):
            raise ConfigurationError(f"The allow-list entry {key!r} has no reason. Say why that finding is acceptable.")
    return allow


def without_allowed(findings: Iterable[Finding], allow: Mapping[str, str], *, saw_ledger: bool) -> list[Finding]:
    """An entry that matches nothing is a finding, unless only a look at the ledger could match it."""
    found = list(findings)
    keys = {finding.key for finding in found}
    stale = [key for key in allow if key not in keys and (saw_ledger or key.partition(":")[0] not in _LIVE_KINDS)]
    return [finding for finding in found if finding.key not in allow] + [
        warning(FindingKind.STALE_ALLOW, key, f"The allow-list entry {key!r} matches no finding. Remove it.", None)
        for key in stale
    ]
