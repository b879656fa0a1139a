"""The command `worker`."""

import json
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Literal

from typer import Option

from sagaops.cli import completion, inputs
from sagaops.cli.output.records import record_of, to_json
from sagaops.cli.session import Session
from sagaops.display import visible
from sagaops.integrations.json_log import JsonFormatter
from sagaops.presenting.passwords import without_passwords


def worker_command(
    session: Session,
    drain: Annotated[bool, Option("--drain", help="Exit when nothing is due or running.")] = False,
    concurrency: Annotated[
        int | None,
        Option(
            min=1, max=10**6, metavar="N", help="How many steps run at once.", show_default="64, or fewer in Django"
        ),
    ] = None,
    saga: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Run only this saga. Repeat it for more.", autocompletion=completion.sagas),
    ] = None,
    no_maintenance: Annotated[bool, Option("--no-maintenance", help="Leave pruning to another process.")] = False,
    grace: Annotated[
        str | None,
        Option(
            metavar="DURATION",
            help="How long running steps may take to end once it is told to stop.",
            show_default="their time limits",
        ),
    ] = None,
    log_format: Annotated[Literal["text", "json"], Option(metavar="FORMAT", help="text or json.")] = "text",
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"],
        Option(metavar="LEVEL", case_sensitive=False, help="debug (every step), info, warning or error."),
    ] = "info",
    metrics_port: Annotated[
        int | None, Option(min=0, max=65535, metavar="PORT", help="Serve Prometheus metrics on this port.")
    ] = None,
    metrics_host: Annotated[str, Option(metavar="HOST", help="The address to serve them on.")] = "127.0.0.1",
) -> None:
    """Run the app's sagas.

    The first Ctrl-C or SIGTERM lets running steps commit, and a second leaves at once.

    Examples:
      sagaops worker
      sagaops worker --drain
      sagaops worker --grace 25s
      sagaops worker --saga OrderSaga --metrics-port 9100 --log-format json
    """
    from sagaops_engine.runtime.log_masking import log_masking

    session.require_writable()
    grace_seconds = None if grace is None else inputs.seconds(grace, "--grace")
    app = session.load_app(create=True)
    worker = app.worker(concurrency, sagas=saga or None, maintenance=not no_maintenance, grace=grace_seconds)
    session.enter_context(log_masking.using(session.masker_for(app)))
    session.enter_context(_logging(log_format, log_level, log_masking))
    if metrics_port is not None:
        from sagaops.integrations.prometheus import serving_metrics

        port = session.enter_context(serving_metrics(app.operator, worker, metrics_port, host=metrics_host))
        logging.getLogger("sagaops.worker").info("Serving metrics on %s, port %d", metrics_host, port)
    worker.run(drain=drain)


class _TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return f"{self.formatTime(record, '%Y-%m-%dT%H:%M:%S%z')} {record.levelname:<7} {visible(record.message)}"

    def format(self, record: logging.LogRecord) -> str:
        return visible(without_passwords(super().format(record)), multiline=True)


class _RecordFormatter(JsonFormatter):
    def format(self, record: logging.LogRecord) -> str:
        return to_json(record_of(json.loads(super().format(record))))


@contextmanager
def _logging(format: str, level: str, masking: logging.Filter) -> Iterator[None]:
    """The level is that of sagaops. The application's own loggers say no more than `info` unless it sets them."""
    root, own, migrations = (logging.getLogger(name) for name in (None, "sagaops", "alembic"))
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_RecordFormatter() if format == "json" else _TextFormatter())
    handler.addFilter(masking)  # For the records of the application and its libraries.
    levels = {logger: logger.level for logger in (root, own, migrations)}
    replaced = [each for each in root.handlers if getattr(each, "stream", None) is sys.stderr]
    root.handlers = [each for each in root.handlers if each not in replaced] + [handler]
    own.setLevel(level.upper())
    migrations.setLevel(migrations.level or max(own.level, logging.WARNING))
    root.setLevel(max(own.level, logging.INFO) if not replaced else root.level)
    # The application's `dictConfig` or `fileConfig` has by default disabled every logger that was imported before it.
    for name in [*logging.root.manager.loggerDict]:
        if name.partition(".")[0] == "sagaops":
            logging.getLogger(name).disabled = False
    try:
        yield
    finally:
        root.handlers = [each for each in root.handlers if each is not handler] + replaced
        for logger, before in levels.items():
            logger.setLevel(before)
