"""Log records as one JSON object a line."""

import json
import logging
from datetime import UTC, datetime

_SUBJECT = ("saga", "correlation_id", "event")


class JsonFormatter(logging.Formatter):
    """The output is ASCII, so no stored text can break a line or reach a terminal as a control character."""

    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **{name: str(getattr(record, name)) for name in _SUBJECT if hasattr(record, name)},
        }
        if traceback := self.formatException(record.exc_info) if record.exc_info else record.exc_text:
            fields["traceback"] = traceback
        return json.dumps(fields)
