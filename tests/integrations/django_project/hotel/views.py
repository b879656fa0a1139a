from django.db import transaction
from django.http import JsonResponse
from django.urls import path

from hotel.models import Booking
from sagaops.integrations.django import app


def book(request, guest):
    """It relies on ATOMIC_REQUESTS."""
    booking = Booking.objects.create(guest=guest)
    (receipt,) = app.publish("booked", {"booking": booking.pk})
    if "fail" in request.GET:
        raise RuntimeError("No rooms are left")
    return JsonResponse({"booking": booking.pk, "outcome": receipt.outcome})


@transaction.non_atomic_requests
async def pay(request, guest):
    booking = await Booking.objects.aget(guest=guest)
    await app.publish_async("paid", {"booking": booking.pk})
    return JsonResponse({})


@transaction.non_atomic_requests
def count(request):
    app.dispatch("Guest.Count")
    return JsonResponse({})


urlpatterns = [path("book/<guest>", book), path("pay/<guest>", pay), path("count", count)]
