"""For `manage.py test`."""

from django.test import SimpleTestCase, TestCase, TransactionTestCase

from hotel.models import Booking
from sagaops.integrations.django import app
from sagaops.testing import Harness


class InATransaction(TestCase):
    def test_a_booking_is_held(self):
        with Harness(app) as harness:
            self.client.get("/book/ada")
            harness.run()
        assert Booking.objects.get().status == "held"

    async def test_an_async_test_can_publish(self):
        assert (await app.publish_async("booked", {"booking": 1}))[0].outcome == "accepted"


class WithCommits(TransactionTestCase):
    def test_a_booking_is_held(self):
        self.client.get("/book/ada")
        app.drain()
        assert Booking.objects.get().status == "held"


class WithoutADatabase(SimpleTestCase):
    def test_publishing_is_forbidden(self):
        with self.assertRaisesRegex(AssertionError, "not allowed"):
            app.publish("booked", {"booking": 1})
