import linecache

import pytest

from sagaops import (
    ANY,
    REFUSED,
    App,
    ConfigurationError,
    Dispatch,
    Domain,
    Leg,
    Ref,
    Saga,
    check,
    compensation,
    during,
    start_with,
)
from sagaops_engine.definitions.catalog import Catalog


def found(*declarations, **options):
    domains = [each for each in declarations if isinstance(each, Domain)]
    findings = check(Catalog([each for each in declarations if each not in domains], domains), **options)
    return [f"{finding.severity} {finding.key}" for finding in findings]


@pytest.fixture
def shop():
    domain = Domain("Shop", external=["Asked"])

    @domain.command("Stock.Take", effect="local")
    def take(command, item: str, count: int = 1): ...

    @domain.command("Mail.Send", effect="once")
    def send(command, /, **anything): ...

    return domain


def emitting(domain, name, event):
    domain.command(name, effect="local", emits=[event])(lambda command, **anything: None)


def process(domain, *legs, ends_on="Asked"):
    domain.process_manager("Sale", correlate_by="id", starts_on="Asked", ends_on=ends_on, legs=legs)
    return domain


class Basic(Saga, abstract=True):
    correlate_by = "id"
    finish_with = "done"

    @start_with("begun")
    def begin(self, payload): ...

    @compensation
    def undo(self): ...


def test_a_finding_points_to_its_line_and_needs_no_database(shop, tmp_path):
    shop.policy("Reserve", on="Askedd", trigger="Stock.Take")
    (finding,) = check(App(tmp_path / "never.db", domains=[shop]))
    assert (finding.kind, finding.severity, finding.subject) == ("never-emitted", "error", "Reserve.Askedd")
    assert 'on="Askedd"' in linecache.getline(finding.source.file, finding.source.line)
    assert str(finding).endswith("Did you mean 'Asked'? [never-emitted:Reserve.Askedd]")
    assert not list(tmp_path.iterdir())


def test_start_leg_and_end_events_must_come_from_somewhere(shop):
    legs = [Leg("Moved", source="a", target="b")]
    shop.process_manager("Sale", correlate_by="id", starts_on="Opened", ends_on="Closed", legs=legs)
    assert sorted(found(shop)) == [f"error never-emitted:Sale.{event}" for event in ("Closed", "Moved", "Opened")]


def test_qualified_events_and_those_of_sagas_count(shop):
    class Teller(Basic):
        @compensation
        def undo(self):
            self.publish("Told", {})

    emitting(shop, "Stock.Count", "Counted")
    for event in ("Stock.Counted", "Told", "Mail.Counted"):
        shop.policy(event, on=event, trigger="Mail.Send")
    assert found(shop, Teller) == ["error never-emitted:Mail.Counted.Mail.Counted"]


def test_an_event_that_a_saga_may_compute_is_only_a_warning(shop):
    class Teller(Basic):
        @during("a", on="a")
        def tell(self, payload):
            self.publish(payload["event"], {})

    shop.policy("Mailer", on="Told", trigger="Mail.Send")
    assert found(shop, Teller) == ["warning never-emitted:Mailer.Told"]


def test_unknown_commands_and_domains(shop):
    shop.policy("Away", on="Asked", trigger="Review.Open", across="Compliance")
    process(shop, Leg("Asked", source="a", target="b", dispatch=[Dispatch("Mail.Send", undo=Dispatch("Mail.Recall"))]))
    assert found(shop) == ["error unknown-command:Sale.Mail.Recall", "warning domain-not-loaded:Away.Compliance"]


@pytest.mark.parametrize(
    ("args", "problem"),
    [
        (None, None),
        ({"item": Ref("from_the_row"), "count": 2}, None),
        ({"count": 2}, "missing a required argument: 'item'"),
        ({"item": "x", "colour": "red"}, "unexpected keyword argument 'colour'"),
        ({"item": Ref("item"), "count": "many"}, "count: Input should be a valid integer"),
    ],
)
def test_arguments(shop, args, problem):
    shop.policy("Reserve", on="Asked", trigger="Stock.Take", args=args, for_each=lambda connection, payload: [])
    findings = check(Catalog([], [shop]))
    assert [(each.kind, problem in each.message) for each in findings] == ([("bad-arguments", True)] if problem else [])


def test_a_refused_leg_without_arguments_passes_only_the_refusal(shop):
    process(shop, Leg(REFUSED, source="a", target="b", dispatch=[Dispatch("Stock.Take"), Dispatch("Mail.Send")]))
    assert found(shop) == ["error bad-arguments:Sale.Stock.Take"]


def test_a_refused_leg_from_a_state_that_nothing_reaches(shop):
    process(shop, Leg("Asked", source="a", target="b"), Leg(REFUSED, source="bb", target="b"))
    assert found(shop) == ["error unreachable-refused-leg:Sale.bb", "error unreachable-state:Sale.bb"]


def test_a_command_without_undo_matters_only_before_one_that_can_unwind(shop):
    emitting(shop, "Pay", "Paid")
    first = Leg(
        "Asked", source="a", target="a", dispatch=[Dispatch("Stock.Take"), Dispatch("Pay", undo=Dispatch("Pay"))]
    )
    second = Leg("Paid", source="a", target="b", dispatch=[Dispatch("Mail.Send")])
    process(shop, first, second, Leg(REFUSED, source="b", target="c"), ends_on="Paid")
    assert found(shop) == ["warning missing-undo:Sale.Stock.Take"]


def test_a_state_is_a_dead_end_unless_its_commands_lead_to_the_end():
    domain = Domain("Bank", external=["Asked", "Cleared", "Declined"])
    emitting(domain, "Approve", "Approved")
    emitting(domain, "Open", "Opened")
    domain.policy("OpenWhenApproved", on="Approved", trigger="Open")
    cleared = Leg("Cleared", source="screening", target="cleared", dispatch=[Dispatch("Approve")])
    process(domain, cleared, Leg("Declined", source="screening", target="declined"), ends_on="Opened")
    assert found(domain) == ["warning dead-end:Sale.declined"]


def test_a_process_managers_end_state_is_no_dead_end():
    domain = Domain("Bank", external=["Asked", "Cleared"])
    legs = [Leg("Asked", source="new", target="screening"), Leg("Cleared", source="screening", target="cleared")]
    domain.process_manager("Sale", correlate_by="id", starts_on="Asked", finish_with="cleared", legs=legs)
    assert found(domain) == []


def test_each_cycle_of_policies_is_reported_once(shop):
    for name in ("Ping", "Pong", "Echo"):
        emitting(shop, name, f"{name}ed")
    for name, on, trigger in [
        ("A", "Pinged", "Pong"),
        ("B", "Ponged", "Ping"),
        ("C", "Ponged", "Echo"),
        ("D", "Echoed", "Echo"),
    ]:
        shop.policy(name, on=on, trigger=trigger)
    assert found(shop) == ["warning policy-cycle:A+B", "warning policy-cycle:D"]


class Careless(Basic):
    finish_with = ("done", "lost")

    @during("a", on="a")
    def skip(self, payload):
        self.publish("shouted", {})
        self.transition_to("c" if payload else "dnoe")

    @during("b", on="b")
    def skipped(self, payload): ...

    @during("c", on="c", compensate="undo")
    def last(self, payload):
        if payload:
            self.transition_to("done")

    @during("c", on="again")
    def again(self, payload):
        self.transition_to("a")


def test_a_sagas_own_mistakes():
    assert sorted(found(Careless)) == [
        "error bad-jump:Careless.again.a",
        "error bad-jump:Careless.skip.dnoe",
        "error unreachable-state:Careless.b",
        "error unreachable-state:Careless.lost",
        "warning unheard-event:Careless.shouted",
        "warning useless-compensation:Careless.undo",
    ]


@pytest.mark.parametrize(
    "step", [lambda self, payload: self.transition_to(payload), eval("lambda self, payload: None")]
)
def test_a_step_that_may_go_anywhere_raises_no_alarm(step):
    class Free(Basic):
        finish_with = ("done", "lost")
        route = during("a", on="a", compensate="undo")(step)

    assert found(Free) == []


def test_a_repeating_step_needs_a_way_out():
    class Endless(Basic):
        @during("a", on="a", repeats=True)
        def tick(self, payload): ...

    class Stoppable(Endless):
        @during(ANY, on="stop")
        def stop(self, payload):
            self.transition_to("done")

    assert sorted(found(Endless)) == ["error unreachable-state:Endless.done", "warning dead-end:Endless.a"]
    assert found(Stoppable) == []


def test_the_allow_list(shop):
    emitting(shop, "Count", "Counted")
    allow = {
        "unheard-event:Shop::Count.Counted": "for the log",
        "dead-end:Old.a": "was so",
        "gone-state:Old.a": "drained",
    }
    assert found(shop) == ["warning unheard-event:Shop::Count.Counted"]
    assert found(shop, allow=allow) == ["warning stale-allow:dead-end:Old.a"]
    for wrong in ({"dead-end:Old.a": " "}, ["dead-end:Old.a"]):
        with pytest.raises(ConfigurationError, match="reason"):
            found(shop, allow=wrong)
