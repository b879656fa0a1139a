import asyncio
import functools
import importlib.util
import os
import subprocess
import sys
from contextlib import suppress
from enum import StrEnum
from pathlib import Path

import pytest

from sagaops import Saga
from sagaops_engine.definitions.step_analysis import Verbs, verbs_of
from tests.diagrams.examples import OrderSaga, outline

REVIEW = "review"
chosen_at_start_up = "review"
UNREADABLE = Verbs(unreadable=True)


class State(StrEnum):
    PAID = "paid"


class Lazy:
    @property
    def __class__(self):
        raise RuntimeError("not configured yet")


def reads_as(*jumps, **rest):
    def mark(method):
        method.expected = Verbs(jumps, **rest)
        return method

    return mark


def give_up(saga, why):
    saga.fail(why)


def failing_on_errors(step):
    @functools.wraps(step)
    def wrapper(self, payload):
        try:
            return step(self, payload)
        except OSError:
            self.fail()

    return wrapper


def timed(step):
    @functools.wraps(step)
    def wrapper(*arguments):
        return step(*arguments)

    return wrapper


class Base:
    target = "of_base"

    def inherited(self, payload):
        self.transition_to(self.target)


class Steps(Base):
    target = "of_subclass"

    @reads_as()
    def other_objects_have_no_verbs(self, payload):
        payload.fail()
        self.gateway.transition_to("x")
        print(self, f"{self}", self.context, "self.fail()")

    @reads_as("a", falls_through=False)
    def any_name_for_self(this, self):
        self.fail()
        this.transition_to(state="a")

    @reads_as("a", "b", falls_through=False)
    def conditional_expression(self, payload):
        self.transition_to("a" if payload else "b")

    @reads_as("review", "paid", "of_subclass", "of_base", falls_through=False)
    def constants(self, payload):
        if payload == 1:
            self.transition_to(REVIEW)
        elif payload == 2:
            self.transition_to(State.PAID.value if payload else State.PAID)
        else:
            self.transition_to(type(self).target if payload else Base.target)

    @reads_as(computed_jump=True, falls_through=False)
    def a_module_variable_is_no_constant(self, payload):
        self.transition_to(chosen_at_start_up)

    @reads_as(computed_jump=True, falls_through=False)
    def an_attribute_that_is_set_is_no_constant(self, payload):
        self.target = payload
        self.transition_to(self.target)

    @reads_as("a", "b", computed_jump=True, falls_through=False)
    def local_variable(self, payload):
        target = "a"
        if payload:
            target = payload.get("next") or "b"
        self.transition_to(target)

    @reads_as("a", fails=True)
    def early_return(self, payload):
        if not payload:
            return
        self.transition_to("a") if payload else self.fail()

    @reads_as("a", fails=True, falls_through=False)
    def every_case_decides(self, payload):
        match payload:
            case 1:
                self.transition_to("a")
            case 2:
                raise ValueError
            case _:
                self.fail()

    @reads_as(fails=True)
    def a_case_may_be_missing(self, payload):
        match payload:
            case 1:
                self.fail()

    @reads_as("a")
    def a_loop_may_not_run(self, payload):
        for _ in payload:
            self.transition_to("a")

    @reads_as("a", fails=True, falls_through=False)
    def loop_with_else(self, payload):
        for each in payload:
            if each:
                self.transition_to("a")
                break
        else:
            self.fail()

    @reads_as("a")
    def a_handler_may_go_on(self, payload):
        try:
            self.transition_to("a")
        except OSError:
            print("ignored")

    @reads_as("a")
    def errors_may_be_suppressed(self, payload):
        with suppress(OSError):
            payload.check()
            self.transition_to("a")

    @reads_as("a", falls_through=False)
    def finally_decides(self, payload):
        try:
            return payload.check()
        finally:
            self.transition_to("a")

    @reads_as()
    def unfinished(self, payload):
        raise NotImplementedError

    @reads_as(publishes=("a", "b"), computed_publish=True)
    def publishing(self, payload):
        self.publish("a", {})
        self.publish(payload={}, event="b")
        self.publish(f"order_{payload}", {})

    @reads_as("a", "b", falls_through=False)
    async def helper_with_arguments(self, payload):
        await (self._go("a") if payload else self._go(state="b"))

    async def _go(self, state):
        self.transition_to(state)

    @reads_as(fails=True)
    def recursion(self, payload):
        if payload:
            self.recursion(payload[1:])
            self.fail()

    @reads_as("of_subclass", falls_through=False)
    def inherited(self, payload):
        super().inherited(payload)

    @reads_as(fails=True, falls_through=False)
    def function_given_the_saga(self, payload):
        give_up(self, "no")

    @reads_as(computed_jump=True)
    async def method_passed_around(self, payload):
        await asyncio.to_thread(self._go, "a")

    @reads_as(computed_jump=True)
    def verb_passed_around(self, payload):
        payload.then(self.transition_to)

    @reads_as(unreadable=True)
    def saga_given_to_unknown_code(self, payload):
        payload.decide(self)

    @reads_as(unreadable=True)
    def verb_by_name(self, payload):
        getattr(self, payload)()

    leave = functools.partialmethod(Saga.transition_to, "a")

    @reads_as(unreadable=True)
    def verb_under_another_name(self, payload):
        self.leave()

    @functools.cached_property
    def customer(self):
        return self.context.get("customer") or self.fail()

    @reads_as(fails=True)
    def property_that_fails(self, payload):
        print(self.customer.name, self.__class__.__name__)

    @reads_as("a", fails=True, falls_through=False)
    @failing_on_errors
    @timed
    def decorated(self, payload):
        """A string at the margin
defeats dedenting."""  # fmt: skip
        self.transition_to("a")

    anonymous = reads_as("a", falls_through=False)(lambda self, payload: self.transition_to("a"))


@pytest.mark.parametrize("name", [name for name, step in vars(Steps).items() if hasattr(step, "expected")])
def test_verbs(name):
    step = vars(Steps)[name]
    assert verbs_of(step, Steps) == step.expected


def test_an_object_that_raises_when_looked_at_stops_nothing():
    settings = Lazy()
    assert verbs_of(lambda self, payload: self.transition_to(settings.NEXT), Steps) == UNREADABLE


def test_a_step_without_source_is_not_taken_for_one_without_jumps():
    names = {}
    exec("def step(self, payload): self.transition_to('a')", names)
    assert verbs_of(names["step"], Steps) == UNREADABLE


JUMPING = "def step(self, payload): self.transition_to('a')\n"


def imported_step(path, source):
    path.write_text(source)
    module = importlib.util.module_from_spec(importlib.util.spec_from_file_location("steps", path))
    module.__loader__.exec_module(module)
    return module.step


@pytest.mark.parametrize(
    "later",
    [
        "def other(self, payload): ...\n",
        "def step(:\n",
        "",
        "def step(self, payload): ...\n",
        "def step(self, payload): self.transition_to('b')\n",
        "def step(this, self):    self.transition_to('a')\n",
    ],
)
def test_a_file_that_was_replaced_after_its_import_is_unreadable(tmp_path, later):
    path = tmp_path / "steps.py"
    step = imported_step(path, JUMPING)
    path.write_text(later)
    assert verbs_of(step, Steps) == UNREADABLE


def test_a_step_is_still_read_when_only_the_rest_of_its_file_has_changed(tmp_path):
    step = imported_step(tmp_path / "steps.py", JUMPING)
    (tmp_path / "steps.py").write_text(JUMPING + "def added(): ...\n")
    assert verbs_of(step, Steps).jumps == ("a",)


def test_a_module_that_is_imported_again_is_read_again(tmp_path):
    for state in ("a", "longer"):
        step = imported_step(tmp_path / "steps.py", JUMPING.replace("'a'", repr(state)))
        assert verbs_of(step, Steps).jumps == (state,)


def test_the_fingerprint_is_the_same_in_another_process():
    program = "from tests.diagrams.examples import *; print(outline(OrderSaga).fingerprint)"
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=Path(__file__).parents[2], env=environment)
    assert printed.decode().strip() == outline(OrderSaga).fingerprint
