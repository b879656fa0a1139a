"""A transfer between accounts, as a process manager that can be deployed in several versions."""

from sagaops import REFUSED, Dispatch, Domain, Leg, Ref
from tests.orders import NO_RETRY


def transfers(world, *, undo="Refund", commands=("Debit", "Credit", "Refund", "Apologise")):
    """A debit and then a credit to the payee. A refusal of the credit ends in `reversed`, with an apology."""
    domain = Domain("Bank")
    for name in commands:
        declare = domain.command(name, emits=[], effect="idempotent", retry_policy=NO_RETRY)
        declare(lambda command, /, _name=name, **arguments: world.call(_name.lower()))
    debit = Dispatch("Debit", {}, undo=Dispatch(undo, {}) if undo else None)
    legs = [
        Leg("Requested", source="new", target="debited", dispatch=[debit]),
        Leg("Cleared", source="debited", target="crediting", dispatch=[Dispatch("Credit", {"to": Ref("payee")})]),
        Leg(REFUSED, source="crediting", target="reversed", dispatch=[Dispatch("Apologise", {})]),
    ]
    domain.process_manager("Transfer", correlate_by="id", starts_on="Requested", ends_on="Settled", legs=legs)
    return domain


def request_transfer(app, events=("Requested", "Cleared"), payload=(("payee", "b"),)):
    app.publish_many([(event, {"id": "t", **dict(payload)}) for event in events])
    app.drain()
    return app.operator.find("t")
