"""An order saga whose steps do what a test tells them, and short ways to drive it."""

import threading

from sagaops import Domain, Refused, Saga, start_with
from tests import orders
from tests.orders import NO_RETRY

DEADLINE = 1000


class Driver:
    """Drives the instances of one saga or process manager, which correlates by `id`."""

    def __init__(self, app, saga, clock=None):
        self.app, self.clock, self.instances = app, clock, app.instances(saga)

    def publish(self, *events, id="a", event_id=None, **fields):
        receipts = self.app.publish_many([(event, {"id": id, **fields}, event_id) for event in events])
        return [receipt.outcome for receipt in receipts]

    def send(self, *events, **fields):
        outcomes = self.publish(*events, **fields)
        self.app.drain()
        return outcomes

    def wait(self, seconds):
        self.clock.advance(seconds)
        self.app.drain()

    def find(self, id="a"):
        return self.instances.find_by_correlation(id)

    def state(self, id="a"):
        return self.find(id).state

    def rows(self, name, id="a"):
        return [row for row in self.find(id).history() if row.name == name]

    def row(self, name, id="a"):
        (row,) = self.rows(name, id)
        return row

    def fate(self, name, id="a"):
        return fate(self.row(name, id))

    def suspended(self):
        return sorted(each.correlation_id for each in self.instances.suspended())

    def stalled(self):
        return sorted(each.correlation_id for each in self.instances.stalled())


def fate(row):
    """A row's status, or why it was discarded."""
    return row.reason if row.status == "discarded" else row.status


def ledger(app):
    """Every row, oldest first."""
    return list(app.operator.rows())[::-1]


class Script:
    """Records the functions that ran, and runs the action that a test has set for each."""

    def __init__(self):
        self.calls, self.actions = [], {}

    def __call__(self, name, *arguments):
        self.calls.append(name)
        if action := self.actions.get(name):
            action(*arguments)

    def on(self, name, action):
        self.actions[name] = action

    def breaks(self, name, error=None):
        def action(*_):
            raise error or ConnectionError("the gateway is down")

        self.on(name, action)

    def refuses(self, name, reason="no"):
        self.breaks(name, Refused(reason))

    def mend(self):
        self.actions.clear()

    def hold(self, name, then=lambda *_: None):
        """Makes the function wait at a gate."""
        gate = Gate()

        def action(*arguments):
            gate.pass_through()
            then(*arguments)

        self.on(name, action)
        return gate


class Gate:
    def __init__(self):
        self._reached, self._opened = threading.Event(), threading.Event()

    def pass_through(self):
        self._reached.set()
        assert self._opened.wait(30), "the gate was never opened"

    def wait_for_arrival(self):
        assert self._reached.wait(30), "nothing reached the gate"

    def open(self):
        self._opened.set()


def order_saga(script, retries=NO_RETRY):
    """placed, then paid (within DEADLINE), shipped and delivered. An action gets the saga as its argument."""
    return orders.order_saga(lambda name, saga, _: script(name, saga), retries, deadline=DEADLINE, after_sales=True)


def domain_of(script, commands, name="Bank", effect="local", **options):
    """`commands` gives each name the events that it emits, with its arguments as their payload.

    An action gets the command and its arguments.
    """
    domain = Domain(name)

    def declare(name, events):
        @domain.command(name, effect=effect, emits=events, **options)
        def run(command, /, **arguments):
            for event in events:
                command.emit(event, arguments)
            script(name, command, arguments)

    for command, events in commands.items():
        declare(command, events)
    return domain


def listener(event, heard, name="Listener", correlate_by="id"):
    """A saga of one step, which appends each payload of `event` to `heard`."""

    def hear(self, payload):
        heard.append(payload)

    members = {"correlate_by": correlate_by, "finish_with": "done", "hear": start_with(event)(hear)}
    return type(name, (Saga,), members)
