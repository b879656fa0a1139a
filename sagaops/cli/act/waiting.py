"""Implements `--wait` for `publish`, `dispatch`, `pause` and `unpause`."""

import time
from collections.abc import Collection
from contextlib import suppress
from typing import TYPE_CHECKING

from sagaops.cli.output.progress import progress_bar
from sagaops.cli.session import Session
from sagaops.presenting.labels import counted
from sagaops_engine import operating

if TYPE_CHECKING:
    from sagaops_engine.operating import RowSet


def wait_until_none(session: Session, rows: "RowSet", timeout: float, sagas: Collection[str] = ()) -> bool:
    """Waits for `rows` to empty. False after Ctrl-C, `timeout` with no progress, or seconds with no worker."""

    moved_at, pause = time.monotonic(), 0.02
    left = total = rows.count()
    with suppress(KeyboardInterrupt), progress_bar(session.stderr, "Waiting", total) as show:
        while left and (silence := time.monotonic() - moved_at) < timeout:
            if silence > operating.PATIENCE and any(map(session.operator.obstacle, sagas)):
                break
            show(max(0, total - left), f"{left:,} to go")
            time.sleep(pause := min(1.5 * pause, 0.5))
            if (now_left := rows.count()) != left:
                left, moved_at = now_left, time.monotonic()
    if left:
        session.stderr.warning(f"Stopped waiting, with {counted(left, 'row')} to go. The work stays queued.")
    return not left


def newest_row(session: Session) -> int:
    return next((row.id for row in session.operator.rows().page(1).items), 0)
