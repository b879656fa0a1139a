"""Findings about entry steps, schedules, joins, loops, aliases and children."""

from sagaops import CHILDREN, FAIL, Alias, during, on_entry
from tests.checking.test_declarations import Basic, found


def test_a_scheduled_name_needs_a_step_unless_it_is_computed():
    class Plan(Basic):
        @during("active", on="renewal")
        def renew(self, payload):
            self.schedule("renewal", after=1)
            self.schedule(payload["next"], after=1)
            self.schedule("reminder", after=1)

    assert found(Plan) == ["error bad-schedule:Plan.renew.reminder"]


def test_a_reminder_that_would_stand_in_for_the_answer_must_say_where_it_leads():
    class Approval(Basic):
        @on_entry("asking")
        def ask(self):
            self.schedule("reminder", after=1)

        @during("waiting", on="approved")
        def approve(self, payload): ...

        @during("waiting", on="reminder")
        def remind(self, payload): ...

    class Staying(Approval):
        def remind(self, payload):
            self.stay()

    class Lapsing(Approval):
        def remind(self, payload):
            self.transition_to("done")

    assert [found(each) for each in (Approval, Staying, Lapsing)] == [
        ["warning reminder-moves-on:Approval.remind"],
        [],
        [],
    ]


def test_an_alias_must_be_bound_by_some_step():
    class Payment(Basic):
        @on_entry("paying")
        def ask(self):
            self.alias("intnet", 1)

        @during("paying", on="paid", correlate_by=Alias("intent", "id"))
        def pay(self, payload): ...

    class Computed(Payment):
        def ask(self):
            self.alias(self.context["kind"], 1)

    assert (found(Payment), found(Computed)) == (["error unbound-alias:Payment.pay.intent"], [])


def test_a_loop_of_entry_steps_needs_a_way_out():
    class Poll(Basic):
        revisit = ("asking", "reading")

        @on_entry("asking")
        def ask(self): ...

        @on_entry("reading", timeout=5, on_timeout="done")
        def read(self):
            self.transition_to("asking")

    class Ending(Poll):
        def read(self):
            if self.context["more"]:
                self.transition_to("asking")

    class Waiting(Poll):
        @during("asking", on="answered")
        def hear(self, payload): ...

    assert (found(Poll), found(Ending), found(Waiting)) == (["error endless-loop:Poll.asking"], [], [])


class Line(Basic):
    @during("picking", on="picked", compensate="undo")
    def pick(self, payload): ...


def test_a_child_must_be_registered_and_its_last_compensation_has_a_use():
    class Order(Basic):
        def begin(self, payload):
            self.start_child(Line, payload)

        @during("picking", on=CHILDREN)
        def gather(self, children): ...

    assert (found(Order), found(Order, Line)) == (["error unknown-child:Order.begin.Line"], [])
    assert found(Line) == ["warning useless-compensation:Line.undo"]


def test_set_deadline_needs_a_timeout_where_the_step_leads_or_stays():
    class Invoice(Basic):
        def begin(self, payload):
            self.set_deadline(after=5)

        @during("unpaid", on="extended", timeout=1, on_timeout=FAIL, compensate="undo")
        def extend(self, payload):
            self.set_deadline(after=5)
            self.stay()

        @during("unpaid", on="paid")
        def pay(self, payload):
            self.set_deadline(after=5)

    assert found(Invoice) == ["error bad-deadline:Invoice.pay"]
