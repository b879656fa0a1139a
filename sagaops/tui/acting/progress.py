"""Draws the progress of an action on a set."""

from rich.console import Group, RenderableType
from rich.text import Text

from sagaops.tui.pages.charts import Bar
from sagaops.tui.pages.layout import WrappedRow, hanging, spaced
from sagaops.tui.styled_text import MUTED, prose, tally
from sagaops_engine.operating import Progress

_PHASES = {
    "canary": "The canary goes first. The rest follow if it recovers.",
    "queueing": "Queueing the work…",
    "waiting": "All are queued. Waiting for the workers…",
}


def draw_progress(progress: Progress) -> RenderableType:
    counts = (
        (progress.done, "done", "done", "green"),
        (progress.failed, "failed", "failed", "red"),
        (progress.ineligible, "warning", "changed meanwhile", "yellow"),
        (progress.pending, "pending", "queued", "cyan"),
        (progress.remaining, "untouched", "untouched", ""),
    )
    bar = Bar([(count, colour) for count, _, _, colour in counts if colour], progress.total)
    figures = WrappedRow(tally(count, status, noun) for count, status, noun, _ in counts if count)
    is_news = progress.obstacle and progress.obstacle not in (progress.halted or "")
    obstacle = hanging(Text("!", "yellow"), prose(progress.obstacle, "yellow")) if is_news else None
    return spaced(_headline(progress), Group(bar, figures), obstacle)


def _headline(progress: Progress) -> Text:
    if progress.phase != "ended":
        return Text(_PHASES[progress.phase], "bold")
    if progress.halted:
        return prose(f"! {progress.halted}", "bold yellow")
    if not progress.complete:
        return Text("! Ended, but not all went well. The Audit view has each outcome.", "bold yellow")
    if progress.pending:
        return Text.assemble(("✓ All are queued. ", "bold green"), ("The Audit view follows their outcomes.", MUTED))
    return Text(f"✓ All {progress.total:,} are done.", "bold green")
