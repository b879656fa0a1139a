"""Implements `--wait` for `publish`, `dispatch`, `pause` and `unpause`."""

import time
from collections.abc import Callable, Collection
from contextlib import suppress

from sagaops.cli.output.progress import progress_bar
from sagaops.cli.session import Session
from sagaops_engine import operating
from sagaops_engine.values.text import counted


def wait_for_service(session: Session, name: str, timeout: float, has_freed_work: bool) -> bool:
    """Waits until none of its calls is under way. If work was freed, also until none waits."""

    def count() -> int:
        services = [each for each in session.operator.overview(exact=True).services if each.name == name]
        return sum(each.running + (each.waiting.value if has_freed_work else 0) for each in services)

    users = [saga for saga, outline in session.operator.outlines().items() if name in outline.services]
    return wait_for_zero(session, count, timeout, users if has_freed_work else ())


def wait_for_zero(session: Session, count: Callable[[], int], timeout: float, sagas: Collection[str]) -> bool:
    """False after Ctrl-C, `timeout` with no progress, or seconds with no worker for one of the sagas."""
    moved_at, pause = time.monotonic(), 0.02
    left = total = count()
    with suppress(KeyboardInterrupt), progress_bar(session.stderr, "Waiting", total) as show:
        while left and (silence := time.monotonic() - moved_at) < timeout:
            if silence > operating.PATIENCE and any(map(session.operator.obstacle, sagas)):
                break
            show(max(0, total - left), f"{left:,} to go")
            time.sleep(pause := min(1.5 * pause, 0.5))
            if (now_left := count()) != left:
                left, moved_at = now_left, time.monotonic()
    if left:
        session.stderr.warning(f"Stopped waiting, with {counted(left, 'row')} to go. The work stays queued.")
    return not left


def warn_of_obstacles(session: Session, sagas: Collection[str]) -> None:
    for obstacle in dict.fromkeys(filter(None, map(session.operator.obstacle, sagas))):
        session.stderr.warning(obstacle)


def newest_row(session: Session) -> int:
    return next((row.id for row in session.operator.rows().page(1).items), 0)
