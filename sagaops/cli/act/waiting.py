"""`--wait`, for the actions that are no operation on instances."""

import time
from typing import TYPE_CHECKING

from sagaops.cli.output.progress import progress_bar
from sagaops.cli.session import Session
from sagaops.presenting.labels import counted

if TYPE_CHECKING:
    from sagaops_engine.operating.sets import RowSet


def wait_until_none(session: Session, rows: "RowSet", patience: float) -> bool:
    """False if the time ran out or Ctrl-C was pressed first."""
    deadline, pause, total = time.monotonic() + patience, 0.02, rows.count()
    left = total
    try:
        with progress_bar(session.stderr, "Waiting", total) as show:
            while left and time.monotonic() < deadline:
                show(max(0, total - left), f"{left:,} to go")
                time.sleep(pause := min(1.5 * pause, 0.5))
                left = rows.count()
    except KeyboardInterrupt:
        pass
    if left:
        session.stderr.warning(f"Stopped waiting, with {counted(left, 'row')} to go. The work stays queued.")
    return not left


def newest_row(session: Session) -> int:
    return next((row.id for row in session.operator.rows().page(1).items), 0)
