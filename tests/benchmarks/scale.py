"""Compares a ledger of a million waiting sagas, 40,000 of them suspended, with a nearly empty one."""

import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from itertools import count
from pathlib import Path

from sqlalchemy import text

from tests.benchmarks.features import migrated
from tests.benchmarks.ledgers import STORES, print_header, print_row, seconds_for
from tests.benchmarks.shop import EVENTS, Order, orders
from tests.support import wait_until

SMALL, LARGE, EVERY, WAVE, ROUNDS = 10_000, 1_000_000, 25, 10_000, 11
PROGRAM = Path(sys.executable).with_name("sagaops")
COMMANDS = {
    "list": "--suspended --limit 50",
    "list --sort deadline": "--limit 50",
    "failures": "",
    "status": "",
    "report": "--since 1h",
    "show": "{suspended}",
    "why": "{suspended}",
    "resume": "{suspended}",
    "note": "{waiting} 'called the customer' --yes",
    "extend": "{waiting} --by 1h --yes",
    "edit": "{waiting} --set customer=-1 --yes",
    "publish": """paid --data '{{"id": {waiting}}}' --yes""",
    "cancel": "{waiting} --yes",
    "withdraw": "{last_operation} --yes",
    "restart": "lost-{turn} --yes",
    "erase": "shipped-{turn} --yes",
}
FILTERS = (
    *("state:completed", "id:9975", "is:stalled", "idle:>2h", "error:gateway"),
    *("context.customer:7", "context.customer:nobody", "payload.gateway:nowhere", "-state:awaiting_payment"),
)


def run(ledgers, names=()):
    columns = {}
    for store in names or STORES:
        for size in (5 * SMALL,) if ledgers.is_quick else (SMALL, LARGE):
            with ledgers.empty(store) as url:
                columns[f"{store}, {size:,}"] = dict(_measure(url, size))
    print_header("", *columns)
    for title in next(iter(columns.values())):
        print_row(title, *(column[title] for column in columns.values()))


def _measure(url, size):
    app, waves = migrated(url, Order), count(1)
    app.publish_many(orders(["first"]))
    app.drain()
    _analyze(app)
    yield "Sagas a second, before filling", _rate(app, waves)
    _fill(app, size)
    yield "Sagas a second, filled", _rate(app, waves)
    _analyze(app)
    yield "Sagas a second, after `ANALYZE`", _rate(app, waves)
    yield "Worker's peak memory, MiB", _worker_memory(app, url, waves)
    yield from _commands(app, url)
    for query in FILTERS:
        first_page = app.operator.instances().where(query).page
        yield f"First page of `{query}`, ms", f"{_median_ms(lambda page=first_page: page(50)):,.0f}"
    console = subprocess.run([sys.executable, "-m", "tests.benchmarks.console", url], check=True, capture_output=True)
    yield from ((f"TUI: {what}", f"{value:,.0f}") for what, value in json.loads(console.stdout).items())
    for words in ("extend --suspended --by 1h --yes", "resume --suspended --yes"):
        yield f"`{words}`, s", f"{seconds_for(partial(_call, url, words)):.1f}"


def _analyze(app):
    """On a ledger of one saga, this leaves the planner with the worst statistics that it can have."""
    with app.database.write(for_user_code=True) as connection:
        connection.execute(text("ANALYZE"))


def _fill(app, size):
    for start in range(0, size, SMALL):
        app.publish_many(orders(range(start, start + SMALL), EVENTS[:1], customer=start // SMALL))
        app.worker().run(drain=True)
    app.publish_many(orders(range(0, size, EVERY), ["paid"], gateway="down"))
    app.drain()


def _publish_wave(app, waves):
    end = -WAVE * next(waves)
    app.publish_many(orders(range(end - WAVE, end)))


def _rate(app, waves):
    def wave():
        _publish_wave(app, waves)
        app.worker().run(drain=True)

    return f"{WAVE * 1000 / _median_ms(wave, 3):,.0f}"


def _worker_memory(app, url, waves):
    completed = app.instances(Order).in_state("completed")
    goal = completed.count() + WAVE
    _publish_wave(app, waves)
    command = [PROGRAM, "--db", url, "--app", "tests.benchmarks.shop:app", "worker"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as worker:
        try:
            wait_until(lambda: completed.count() == goal)
            status = Path(f"/proc/{worker.pid}/status").read_text()
        finally:
            worker.terminate()
    return int(status.partition("VmHWM:")[2].split()[0]) // 1024


def _commands(app, url):
    app.publish_many(orders([f"lost-{turn}" for turn in range(ROUNDS)], lost=True))
    app.publish_many(orders([f"shipped-{turn}" for turn in range(ROUNDS)]))
    app.drain()
    driver = "psycopg" if url.startswith("postgresql") else "sqlite3"
    bare = f"import typer, rich.console, sqlalchemy, {driver}; typer.run(lambda: None)"

    def one_round(turn):
        yield seconds_for(lambda: _run([sys.executable, "-c", bare]))
        ids = {"turn": turn, "suspended": EVERY * turn, "waiting": EVERY * turn + 1}
        for command, arguments in COMMANDS.items():
            last = [each.id for each in app.operator.audit(1).items]
            words = arguments.format(**ids, last_operation=max(last, default=None))
            yield seconds_for(partial(_call, url, f"{command} {words}"))

    # In turns, since a shared machine's speed drifts by more than the commands differ.
    rounds = [list(one_round(turn)) for turn in range(ROUNDS)]
    start_up, *others = (1000 * statistics.median(times) for times in zip(*rounds, strict=True))
    yield "Bare start-up, ms", f"{start_up:.0f}"
    for command, took in zip(COMMANDS, others, strict=True):
        yield f"`{command}`, ms", f"{took:.0f} ({took / start_up:.2f}×)"


def _call(url, words):
    _run([PROGRAM, "--db", url, *shlex.split(words)])


def _run(command):
    """With compiled bytecode, as an installed program has."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    subprocess.run(command, check=True, capture_output=True, env=environment, cwd=tempfile.gettempdir())


def _median_ms(call, times=7):
    return 1000 * statistics.median(seconds_for(call) for _ in range(times))
