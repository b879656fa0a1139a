"""Short messages that go away by themselves."""

from typing import Any

from textual.app import App
from textual.notifications import SeverityLevel

from sagaops.tui.styled_text import prose

_SIGNS = {"information": "✓", "warning": "!", "error": "✗"}


def toast(app: App[Any], message: str, severity: SeverityLevel = "information") -> None:
    app.clear_notifications()
    app.notify(f"{_SIGNS[severity]} {prose(message, limit=400).plain}", severity=severity, markup=False)
