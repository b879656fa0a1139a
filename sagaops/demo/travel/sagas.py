"""A trip clears each traveller, waits for a flight and a hotel in any order, and then charges and issues tickets."""

from datetime import timedelta
from typing import Any

from sagaops import CHILDREN, FAIL, Saga, Service, compensation, during, on_entry, start_with, when_late
from sagaops.demo.travel.providers import cards, needs_visa, partners

Payload = dict[str, Any]

payments = Service("payments", concurrency=5)


class Traveller(Saga):
    correlate_by = "traveller_id"
    finish_with = "cleared"

    @start_with("traveller_added")
    def check_passport(self, traveller: Payload) -> None:
        self.context["country"] = traveller["country"]
        if not needs_visa(traveller["country"]):
            self.transition_to("cleared")

    @on_entry("awaiting_visa", compensate="withdraw_application", timeout=timedelta(days=30), on_timeout=FAIL)
    def apply_for_visa(self) -> None:
        partners.request("visa", self.correlation_id)

    @during("awaiting_visa", on="visa_decided")
    def take_decision(self, decision: Payload) -> None:
        if not decision["granted"]:
            self.fail("visa refused")

    @compensation
    def withdraw_application(self) -> None:
        partners.cancel(self.correlation_id)

    @when_late("visa_decided")
    def ignore_decision(self, decision: Payload) -> None:
        """The trip is off already."""


class Trip(Saga):
    correlate_by = "trip_id"
    finish_with = "booked"

    @start_with("trip_requested")
    def add_travellers(self, trip: Payload) -> None:
        self.context.update(destination=trip["destination"], price=trip["price"])
        for number, country in enumerate(trip["passports"], 1):
            self.start_child(Traveller, {"traveller_id": f"{self.correlation_id}-{number}", "country": country})

    @during("clearing_travellers", on=CHILDREN)
    def count_travellers(self, travellers: list[Any]) -> None:
        self.context["travellers"] = len(travellers)

    @on_entry("booking", timeout=timedelta(minutes=20), on_timeout=FAIL)
    def ask_partners(self) -> None:
        partners.request("flight", self.correlation_id)
        partners.request("hotel", self.correlation_id)

    @during("booking", on="flight_confirmed", join=True, compensate="cancel_flight")
    def keep_flight(self, answer: Payload) -> None:
        self.context["flight"] = answer["booking"]

    @during("booking", on="hotel_confirmed", join=True, compensate="cancel_hotel")
    def keep_hotel(self, answer: Payload) -> None:
        self.context["hotel"] = answer["booking"]

    @during("booking", on="hotel_declined")
    def give_up(self, answer: Payload) -> None:
        self.fail("no rooms")

    @on_entry("charging", compensate="refund", uses=payments)
    def charge(self) -> None:
        self.context["charge"] = cards.charge(self.context["price"], key=self.idempotency_key)

    @on_entry("ticketing")
    def issue_tickets(self) -> None:
        self.context["tickets"] = [f"{self.context['flight']}/{n + 1}" for n in range(self.context["travellers"])]

    @compensation
    def cancel_flight(self) -> None:
        partners.cancel(self.context["flight"])

    @compensation
    def cancel_hotel(self) -> None:
        partners.cancel(self.context["hotel"])

    @compensation(uses=payments)
    def refund(self) -> None:
        cards.refund(self.context["charge"], key=self.idempotency_key)

    @when_late("flight_confirmed")
    @when_late("hotel_confirmed")
    def cancel_straggler(self, answer: Payload) -> None:
        partners.cancel(answer["booking"])
