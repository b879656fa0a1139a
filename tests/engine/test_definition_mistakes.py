"""A mistake raises where it is written, and says whose it is and how to mend it."""

from functools import cached_property, partial, wraps

import pytest

from sagaops import (
    ANY,
    CHILDREN,
    FAIL,
    REFUSED,
    Alias,
    App,
    DefinitionError,
    Dispatch,
    Domain,
    Leg,
    Ref,
    RetryPolicy,
    Saga,
    after_rollback,
    compensation,
    during,
    on_entry,
    start_with,
    when_late,
)


def step(decorator):
    return decorator(lambda self, payload: None)


def waiting(state="waiting", on="paid", **options):
    return step(during(state, on=on, **options))


def entering(state="waiting", **options):
    return on_entry(state, **options)(lambda self: None)


def define(**members):
    sound = {"correlate_by": "id", "finish_with": "done", "begin": step(start_with("placed"))}
    return type("Order", (Saga,), {name: value for name, value in (sound | members).items() if value is not ...})


def yielding(self, payload):
    yield


async def asynchronous(first, second): ...


async def yielding_later(self, payload):
    yield


def logged(method):
    return wraps(method)(lambda *arguments: method(*arguments))


def careless(method):
    return lambda *arguments: method(*arguments)


class CarelessObject:
    def __init__(self, method):
        self.method = method


SAGA_MISTAKES = {
    "no correlation rule": ({"correlate_by": ...}, "Order: .*Set correlate_by"),
    "a rule with one parameter": ({"correlate_by": lambda payload: 1}, r"Order: .*\(payload, event\)"),
    "an async rule": ({"correlate_by": asynchronous}, "Order: .*not async"),
    "no start": ({"begin": ..., "pay": waiting()}, "Order: .*@start_with"),
    "no steps": ({"begin": ...}, "Order: .*abstract=True"),
    "no end": ({"finish_with": ...}, "Order: .*Set finish_with"),
    "two starts": ({"again": step(start_with("other"))}, "Order: .*begin and again.*@during"),
    "an event handled twice": ({"pay": waiting(), "repay": waiting("later")}, "Order.repay: pay handles.*list"),
    "the start's event handled again": ({"pay": waiting(on="placed")}, "Order.pay: begin handles"),
    "a list of events": ({"pay": waiting(on=["paid", "settled"])}, "Order.pay: an event's name is a string"),
    "an unknown compensation": (
        {"pay": waiting(compensate="refnud"), "refund": compensation(lambda self: None)},
        "Order.pay: .*'refnud'.*Did you mean 'refund'",
    ),
    "an unmarked compensation": (
        {"pay": waiting(compensate="refund"), "refund": lambda self: None},
        "Order.pay: .*@compensation",
    ),
    "a list of compensations": ({"pay": waiting(compensate=["a"])}, "Order.pay: compensate is a string"),
    "after_rollback as a compensation": (
        {"pay": waiting(compensate="last"), "last": after_rollback(lambda self: None)},
        "Order.pay: there is no compensation",
    ),
    "two after_rollbacks": (
        {"one": after_rollback(lambda self: None), "two": after_rollback(lambda self: None)},
        "Order.two: one is .*Keep one",
    ),
    "an unknown timeout target": ({"pay": waiting(timeout=1, on_timeout="dnoe")}, "Order.pay: .*Did you mean 'done'"),
    "a timeout into its own state": ({"pay": waiting(timeout=1, on_timeout="waiting")}, "Order.pay: .*another state"),
    "a timeout without an action": ({"pay": waiting(timeout=1)}, "Order.pay: .*Add on_timeout"),
    "an action without a timeout": ({"pay": waiting(on_timeout=FAIL)}, "Order.pay: .*Add timeout"),
    "a negative timeout": ({"pay": waiting(timeout=-1, on_timeout=FAIL)}, "Order.pay: timeout must be"),
    "a timeout as text": ({"pay": waiting(timeout="30m", on_timeout=FAIL)}, "Order.pay: .*timedelta"),
    "a timeout on the start": (
        {"begin": step(start_with("placed", timeout=1, on_timeout=FAIL))},
        "Order.begin: .*Put it on a @during step",
    ),
    "a timeout on ANY": ({"pay": waiting(ANY, timeout=1, on_timeout=FAIL)}, "Order.pay: .*one state"),
    "a timeout on two states": ({"pay": waiting(["a", "b"], timeout=1, on_timeout=FAIL)}, "Order.pay: .*one state"),
    "a repeating start": ({"begin": step(start_with("placed", repeats=True))}, "Order.begin: .*Remove repeats"),
    "the state compensating": ({"pay": waiting("compensating")}, "Order.pay: .*reserved.*another name"),
    "the state compensated": ({"pay": waiting(["a", "compensated"])}, "Order.pay: .*reserved"),
    "the end cancelled": ({"finish_with": ("done", "cancelled")}, "Order: .*reserved"),
    "a step in an end state": ({"pay": waiting("done")}, "Order.pay: 'done' is an end state"),
    "no state": ({"pay": waiting([])}, "Order.pay: it names no state"),
    "a step without a payload": ({"pay": during("a", on="b")(lambda self: None)}, r"Order.pay: .*\(self, payload\)"),
    "a compensation with a payload": ({"refund": step(compensation)}, r"Order.refund: .*\(self\)"),
    "a generator": ({"pay": during("a", on="b")(yielding)}, "Order.pay: it yields"),
    "a wrapped generator": ({"pay": during("a", on="b")(logged(logged(yielding)))}, "Order.pay: it yields"),
    "a wrapped async generator": ({"pay": during("a", on="b")(logged(yielding_later))}, "Order.pay: it yields"),
    "a step wrapped without wraps": ({"pay": careless(waiting())}, "Order.<lambda>: .*functools.wraps"),
    "a static method": ({"pay": staticmethod(waiting())}, "Order.pay: it must be a function"),
    "an __init__ with arguments": ({"__init__": lambda self, gateway: None}, "Order: .*__init__"),
    "a number as a retry policy": ({"pay": waiting(retry_policy=3)}, "Order.pay: retry_policy is a RetryPolicy"),
    "a rename to nothing": ({"renamed": {"old": "dnoe"}}, "Order: .*Did you mean 'done'"),
    "a rename of a live state": ({"renamed": {"waiting": "done"}, "pay": waiting()}, "Order: .*still in use"),
    "renames as a list": ({"renamed": ["old", "done"]}, "Order: renamed must map"),
    "two entry steps": ({"one": entering(), "two": entering()}, "Order.two: one is the entry step.*its own state"),
    "an entry step in an end state": ({"tell": entering("done")}, "Order.tell: .*a state of its own, before the end"),
    "an entry step for ANY": ({"tell": entering(ANY)}, "Order.tell: an entry step belongs to one state"),
    "an entry step with a payload": ({"tell": step(on_entry("a"))}, r"Order.tell: .*\(self\).*self.context"),
    "then=FAIL on a compensation": (
        {"refund": compensation(retry_policy=RetryPolicy(then=FAIL))(lambda self: None)},
        "Order.refund: a compensation cannot take then=FAIL.*Remove it",
    ),
    "then=FAIL on a when_late step": (
        {"pay": waiting(), "stray": step(when_late("paid", retry_policy=RetryPolicy(then=FAIL)))},
        "Order.stray: a when_late step cannot take then=FAIL",
    ),
    "a join of one": (
        {"pay": waiting(join=True), "pack": waiting(on="packed")},
        "Order.pay: it is the only join step of 'waiting'.*join=True",
    ),
    "a join over two states": ({"pay": waiting(["a", "b"], join=True)}, "Order.pay: a join step belongs to one state"),
    "a join that repeats": (
        {"pay": waiting(join=True, repeats=True), "pack": waiting(on="packed", join=True)},
        "Order.pay: .*Remove join=True",
    ),
    "when_late for no step's event": (
        {"pay": waiting(), "stray": step(when_late("piad"))},
        "Order.stray: .*Did you mean 'paid'",
    ),
    "two when_late steps": (
        {"pay": waiting(), "one": step(when_late("paid")), "two": step(when_late("paid"))},
        "Order.two: one handles.*Keep one",
    ),
    "revisit of an unknown state": ({"pay": waiting(), "revisit": ["wiating"]}, "Order: .*Did you mean 'waiting'"),
    "revisit of an end state": ({"revisit": "done"}, "Order: .*again=True"),
    "a timeout that loops without revisit": ({"pay": waiting(timeout=1, on_timeout="waiting")}, "name it in revisit"),
    "a timeout that loops at once": (
        {"pay": waiting(timeout=0, on_timeout="waiting"), "revisit": "waiting"},
        "Order.pay: .*for ever. Make it longer",
    ),
    "an alias for the whole saga": ({"correlate_by": Alias("a", "b")}, "Order: .*Give the Alias to the steps"),
    "an alias for the start": (
        {"begin": step(start_with("placed", correlate_by=Alias("a", "b")))},
        "Order.begin: .*Give a path",
    ),
    "children as the start": ({"begin": step(start_with(CHILDREN))}, "Order.begin: .*Use @during"),
    "children in any state": ({"pay": waiting(ANY, on=CHILDREN)}, "Order.pay: a CHILDREN step belongs to one state"),
    "children with a rule": ({"pay": waiting(on=CHILDREN, correlate_by="id")}, "Order.pay: .*Remove that"),
}


@pytest.mark.parametrize(("members", "message"), SAGA_MISTAKES.values(), ids=SAGA_MISTAKES)
def test_a_saga_with_a_mistake_cannot_be_defined(members, message):
    with pytest.raises(DefinitionError, match=message):
        define(**members)


@pytest.mark.parametrize(
    "name", ["context", "state", "correlation_id", "idempotency_key", "publish", "fail", "transition_to", "to_mermaid"]
)
def test_a_step_cannot_hide_an_attribute_of_saga(name):
    with pytest.raises(DefinitionError, match=f"Order.{name}: it hides Saga.{name}.*another name"):
        define(**{name: waiting()})


class Started(Saga, abstract=True):
    correlate_by, finish_with = "id", "done"

    @start_with("placed")
    def begin(self, payload): ...


@pytest.mark.parametrize("decorator", [careless, CarelessObject, property, cached_property, lambda method: None])
@pytest.mark.parametrize("mark", [during("waiting", on="paid"), compensation, after_rollback])
def test_a_decorator_cannot_hide_a_marked_method(decorator, mark):
    with pytest.raises(DefinitionError, match=r"Order\.pay: .*functools\.wraps"):

        class Order(Started):
            @decorator
            @mark
            def pay(self, payload=None): ...


@pytest.mark.parametrize("second", [during("packing", on="packed"), compensation, logged])
def test_a_later_method_of_the_same_name_cannot_replace_a_step(second):
    class Mixin:
        @during("waiting", on="paid")
        def handle(self, payload): ...

        @second
        def handle(self, payload=None): ...  # noqa: F811

    with pytest.raises(DefinitionError, match=r"Order\.handle: .*rename one"):
        type("Order", (Mixin, Started), {})


def test_two_bases_cannot_use_one_name_for_different_events():
    def base(event, step_name, undo_name):
        members = {step_name: waiting(event, event, compensate=undo_name), undo_name: compensation(lambda self: None)}
        return type(event.title(), (), members)

    paid = base("paid", "handle", "undo")
    for other, name in ((base("packed", "handle", "unpack"), "handle"), (base("packed", "pack", "undo"), "undo")):
        with pytest.raises(DefinitionError, match=f"Order.{name}: Paid.{name} hides Packed.{name}.*'packed'"):
            type("Order", (paid, other, Started), {})
    assert type("Order", (paid, base("paid", "handle", "undo"), Started), {}).definition.states == ("paid", "done")
    chosen = type("Order", (paid, base("packed", "handle", "unpack"), Started), {"handle": None})
    assert chosen.definition.states == ("done",)


def test_an_app_refuses_a_saga_that_got_a_step_after_its_definition():
    order = define()
    order.pay = waiting()
    with pytest.raises(DefinitionError, match=r"Order\.pay: it was added after"):
        App("unused.db", [order])


def test_decorators_that_keep_the_mark_lose_no_step():
    class Order(Started):
        @logged
        @during("a", on="first")
        def first(self, payload): ...

        @during("b", on="second")
        @careless
        def second(self, payload): ...

    assert Order.definition.chain == ("a", "b", "done")


def test_a_decorator_used_in_the_wrong_form_says_so():
    with pytest.raises(DefinitionError, match="name the event"):
        step(start_with)
    with pytest.raises(DefinitionError, match="name its options"):
        compensation("refund")
    with pytest.raises(DefinitionError, match=r"Add on=, or use @on_entry\('paying'\)"):
        during("paying")
    with pytest.raises(DefinitionError, match="name the state"):
        step(on_entry)
    with pytest.raises(DefinitionError, match="name the event"):
        step(when_late)


@pytest.mark.parametrize(
    "options", [{"max_attempts": 0}, {"max_attempts": 2.5}, {"base": -1}, {"cap": "1m"}, {"retry_on": [ValueError()]}]
)
def test_a_retry_policy_checks_its_options(options):
    with pytest.raises(DefinitionError, match=next(iter(options))):
        RetryPolicy(**options)


def test_an_app_takes_only_distinct_concrete_sagas():
    class Base(Saga, abstract=True): ...

    with pytest.raises(DefinitionError, match="not a saga"):
        App("unused.db", [Base])
    with pytest.raises(DefinitionError, match="Two declarations are named Order"):
        App("unused.db", [define(), define()])
    with pytest.raises(DefinitionError, match="Two domains are named Bank"):
        App("unused.db", domains=[Domain("Bank"), Domain("Bank")])


def command(function=lambda command: None, name="Pay", **options):
    return lambda domain: domain.command(name, **{"effect": "local"} | options)(function)


def policy(**options):
    return lambda domain: domain.policy("Rule", **{"on": "Paid", "trigger": "Pay"} | options)


def process(*legs, **options):
    sound = {"correlate_by": "id", "starts_on": "Opened", "ends_on": "Closed", "legs": list(legs)}
    return lambda domain: domain.process_manager("Flow", **sound | options)


def leg(event="Opened", source="a", target="b", **options):
    return Leg(event, source=source, target=target, **options)


DOMAIN_MISTAKES = {
    "an unknown effect": (command(effect="remote"), 'Bank::Pay: effect is "local", "idempotent" or "once"'),
    "an async local command": (command(asynchronous), "Bank::Pay: .*Use def"),
    "a command that yields": (command(yielding), "Bank::Pay: it yields"),
    "a wrapped command that yields": (command(logged(yielding)), "Bank::Pay: it yields"),
    "a partial as a command": (command(partial(asynchronous, second=1)), "Bank::Pay: it must be a function"),
    "a command with no parameter": (command(lambda: None), "Bank::Pay: its first parameter"),
    "retries of a once command": (command(effect="once", retry_policy=RetryPolicy()), "Bank::Pay: .*Remove it"),
    "a domain in a command's name": (command(name="Other::Pay"), "cannot hold '::'"),
    "a name used twice": (lambda domain: [command()(domain), command()(domain)], "Bank::Pay: .*Rename one"),
    "for_each as a list": (policy(for_each=[{}]), r"Bank::Rule: for_each .*\(connection, payload\)"),
    "for_each with one parameter": (policy(for_each=lambda payload: []), "Bank::Rule: for_each"),
    "args as a list": (policy(args=["id"]), "Bank::Rule: .*mapping"),
    "an unstorable literal": (policy(args={"tags": {"a"}}), r"Bank::Rule: .*args\.tags"),
    "a Domain in across": (policy(across=Domain("Other")), "Bank::Rule: the domain in across is a string"),
    "a Ref without a path": (lambda _: Ref(""), "dotted path"),
    "no legs": (process(), "Bank::Flow: legs must be"),
    "no end": (process(leg(), ends_on=[]), "Bank::Flow: .*ends_on"),
    "an end that no leg leads to": (process(leg(target="sent"), finish_with="snet"), "Did you mean 'sent'"),
    "a leg out of an end": (process(leg(), leg("Left", "b", "c"), finish_with="b"), "Bank::Flow: .*Remove one"),
    "a reserved state": (process(leg(target="cancelled")), "Bank::Flow: .*reserved"),
    "two legs alike": (process(leg(), leg(target="c")), "Bank::Flow: 'Opened' has two legs from 'a'"),
    "a name in place of a Dispatch": (process(leg(dispatch=["Pay"])), "Bank::Flow: .*list of Dispatch"),
    "an undo of an undo": (
        process(leg(dispatch=[Dispatch("A", undo=Dispatch("B", undo=Dispatch("C")))])),
        "Bank::Flow: the undo of A has an undo",
    ),
    "a cycle with a leg that fires once": (
        process(leg(repeats=True), leg("Returned", "b", "a")),
        "Bank::Flow: the leg for 'Returned'.*repeats=True",
    ),
    "a cycle through a REFUSED leg that fires once": (
        process(leg(repeats=True), leg(REFUSED, "b", "a")),
        "Bank::Flow: the leg for REFUSED",
    ),
}


@pytest.mark.parametrize(("declare", "message"), DOMAIN_MISTAKES.values(), ids=DOMAIN_MISTAKES)
def test_a_domain_refuses_a_declaration_with_a_mistake(declare, message):
    with pytest.raises(DefinitionError, match=message):
        declare(Domain("Bank"))


def test_a_command_has_no_default_effect():
    with pytest.raises(TypeError, match="effect"):
        Domain("Bank").command("Pay")


def test_a_leg_needs_its_source():
    with pytest.raises(TypeError, match="source"):
        Leg("Opened", target="b")
