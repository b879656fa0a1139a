"""A progress bar on standard error, where that is a terminal."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sagaops.cli.output.streams import Stream


@contextmanager
def progress_bar(stderr: Stream, title: str, total: int | None) -> Iterator[Callable[[int, str], None]]:
    """Gives a function to call with the amount that is done and a note. The bar goes when the block ends."""
    if not stderr.is_terminal:
        yield lambda done, note: None
        return
    from rich import progress
    from rich.table import Column

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(max(6, min(30, stderr.console.width - 66))),
        progress.TaskProgressColumn(),
        progress.TextColumn("{task.fields[note]}", markup=False, table_column=Column(no_wrap=False)),
    )
    with progress.Progress(*columns, console=stderr.console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(title, total=total, note="")
        yield lambda done, note: bar.update(task, completed=done, note=note)
