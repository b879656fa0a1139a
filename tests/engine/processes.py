"""Programs that tests run as processes of their own, and the saga and domain that they share."""

import multiprocessing
import os
import signal
import time
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import text

from sagaops import App, Dispatch, Domain, Leg, Ref, Saga, compensation, during, start_with

LEASE = 0.3

# Each process is forked from one that has done the slow imports.
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    ["pytest", "sagaops.public", "psycopg", "sqlalchemy.dialects.postgresql", "sqlalchemy.dialects.sqlite"]
)


@contextmanager
def started(program, *arguments):
    process = _context.Process(target=program, args=arguments)
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()


def exit_code(process):
    process.join(60)
    return process.exitcode


def run(program, *arguments):
    with started(program, *arguments) as process:
        return exit_code(process)


class Stage:
    """A folder through which a test and its processes tell each other what to do and what was done."""

    def __init__(self, folder):
        self.folder = Path(folder)
        (self.folder / "done").touch()

    def cue(self, cue):
        (self.folder / cue).touch()

    def clear(self, cue):
        (self.folder / cue).unlink()

    def keys(self, name):
        """The idempotency key of each run of `name`."""
        lines = (line.split() for line in (self.folder / "done").read_text().splitlines())
        return [key for done, key in lines if done == name]

    def play(self, name, key):
        with (self.folder / "done").open("a") as done:
            done.write(f"{name} {key}\n")
        if (self.folder / f"die in {name}").exists():
            os.kill(os.getpid(), signal.SIGKILL)
        while (self.folder / f"wait in {name}").exists():
            time.sleep(0.005)


def job_saga(stage):
    class Job(Saga):
        correlate_by, finish_with = "id", "done"

        @start_with("opened", compensate="undo_first")
        def first(self, payload):
            stage.play(f"first-{self.correlation_id}", self.idempotency_key)

        @during("open", on="advanced", compensate="undo_second")
        def second(self, payload):
            stage.play("second", self.idempotency_key)

        @during("advancing", on="dropped")
        def drop(self, payload):
            self.fail()

        @compensation
        def undo_first(self):
            stage.play("undo_first", self.idempotency_key)

        @compensation
        def undo_second(self):
            stage.play("undo_second", self.idempotency_key)

    return Job


def post_domain(stage):
    post = Domain("Post")

    @post.command("Write", effect="local", emits=["Written"])
    def write(command, id):
        command.connection.execute(text("INSERT INTO letters VALUES (:id)"), {"id": id})
        command.emit("Written", {"id": id})
        stage.play("Write", command.idempotency_key)

    for name, effect in {"Stamp": "idempotent", "Send": "once", "Recall": "idempotent"}.items():
        post.command(name, effect=effect, emits=["Sent"])(
            lambda command, id, name=name: stage.play(name, command.idempotency_key)
        )
    letter = {"id": Ref("id")}
    commands = [Dispatch("Stamp", letter), Dispatch("Send", letter, undo=Dispatch("Recall", letter))]
    legs = [Leg("Written", source="written", target="sending", dispatch=commands)]
    post.process_manager("Letter", correlate_by="id", starts_on="Written", ends_on="Sent", legs=legs)
    post.policy("WriteOnRequest", on="Requested", trigger="Write")
    post.command("Frank", effect="local", emits=["Franked"])(lambda command, id: command.emit("Franked", {"id": id}))
    for name in ("Stamp", "Send"):
        post.policy(f"{name}WhenFranked", on="Franked", trigger=name)
    return post


def make(url, stage, lease=LEASE):
    return App(url, [job_saga(stage)], [post_domain(stage)], lease=lease)


def drain(url, stage):
    make(url, stage).drain()


def work(url, stage):
    make(url, stage, lease=30).worker().run()


def dispatch(url, stage, command):
    make(url, stage).dispatch(command, {"id": "a"})


def migrate(url, stage):
    app = make(url, stage)
    stage.play("ready", "-")
    stage.play("migrated", app.migrate())


def publish_from_forks(url, stage):
    """Uses an app, forks as a web server does, and goes on using it on both sides."""
    app, children = make(url, stage, lease=30), []
    app.publish("opened", {"id": "before"})
    app.drain()
    for child in range(3):
        children.append(multiprocessing.get_context("fork").Process(target=_publish_and_work, args=(app, child)))
        children[-1].start()
    _publish_and_work(app, "parent")
    assert [exit_code(child) for child in children] == [0, 0, 0]
    app.publish("opened", {"id": "after"})
    app.drain()


def _publish_and_work(app, name):
    for number in range(5):
        app.publish("opened", {"id": f"{name}-{number}"})
    app.drain()
    app.close()
