from django.db import IntegrityError, connection, transaction

from hotel.models import Booking, Charge
from sagaops import Domain, Ref, Refused, Saga, during, start_with

before_holding = []
"""Functions that a test has each `hold` step call first."""
committed = []


class Stay(Saga):
    correlate_by = "booking"
    finish_with = "confirmed"

    @start_with("booked")
    def hold(self, payload):
        for function in before_holding:
            function()
        booking = Booking.objects.get(pk=payload["booking"])
        booking.status = "held"
        booking.save()

    @during("held", on="paid")
    async def confirm(self, payload):
        assert await Booking.objects.filter(pk=payload["booking"]).aupdate(status="confirmed")


billing = Domain("Billing", external=["stayed", "closed"])


@billing.command("Guest.Charge", emits=["Charged"], effect="local")
def charge(command, guest: str, then: str = ""):
    made = Charge.objects.create(guest=guest, details={"nights": 2})
    transaction.on_commit(lambda: committed.append(Charge.objects.filter(guest=guest).count()))
    stored = Charge.objects.get(pk=made.pk, details__nights=2, made_at__year=made.made_at.year)
    assert (stored.details, stored.made_at) == (made.details, made.made_at)
    if then == "refuse":
        raise Refused("The card was declined")
    if then == "write elsewhere":
        Charge.objects.using("other").create(guest=guest)
    if then == "commit":
        connection.commit()
    if then == "swallow an error":
        try:
            Charge.objects.create(pk=made.pk)
        except IntegrityError:
            return
    if then == "use a savepoint":
        with transaction.atomic():
            Charge.objects.create(guest=guest)
            transaction.set_rollback(True)
    if then == "wait":
        for function in before_holding:
            function()
    command.emit("Charged", {"guest": guest})


@billing.command("Guest.Count", effect="idempotent")
async def count(command):
    committed.append(await Booking.objects.acount())


def guests(connection, payload):
    return Booking.objects.order_by("guest").values("guest")


billing.policy("ChargeStay", on="stayed", trigger="Guest.Charge")
billing.policy("ChargeAll", on="closed", for_each=guests, trigger="Guest.Charge", args={"guest": Ref("guest")})
