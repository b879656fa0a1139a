"""An order is reserved, paid for and shipped. The shipment is a saga of its own."""

from datetime import timedelta
from decimal import Decimal
from typing import Any

from sagaops import ANY, FAIL, RetryPolicy, Saga, compensation, during, start_with
from sagaops.demo.shop.services import GatewayUnavailable, MailDeferred, carrier, gateway, mailer, warehouse

Payload = dict[str, Any]

REVIEW_FROM = 400


class OrderSaga(Saga):
    correlate_by = "order_id"
    finish_with = "completed"
    retry_policy = (
        RetryPolicy(max_attempts=3, base=20, cap=60, retry_on=[GatewayUnavailable]),
        RetryPolicy(max_attempts=10, base=60, cap=600, retry_on=[MailDeferred]),
    )

    @start_with("order_placed", compensate="release_stock")
    def reserve_stock(self, order: Payload) -> None:
        self.context.update(customer_id=order["customer_id"], total=order["total"], address=order["address"])
        self.context["reservation"] = warehouse.reserve(order["items"], key=self.idempotency_key)
        if Decimal(order["total"]) < REVIEW_FROM:
            self.transition_to("awaiting_payment")

    @during("in_review", on="review_approved", timeout=timedelta(days=2), on_timeout=FAIL)
    def approve(self, review: Payload) -> None:
        self.context["risk_score"] = review["risk_score"]

    @during("in_review", on="review_rejected")
    def reject(self, review: Payload) -> None:
        self.fail(f"risk score {review['risk_score']}")

    @during(
        "awaiting_payment", on="payment_authorized", compensate="refund", timeout=timedelta(hours=1), on_timeout=FAIL
    )
    def capture_payment(self, payment: Payload) -> None:
        self.context["charge"] = gateway.capture(payment["card_token"], payment["amount"], key=self.idempotency_key)
        self.context["parcel_id"] = parcel_id = self.correlation_id.replace("ORDER", "PARCEL")
        parcel = {"parcel_id": parcel_id, "order_id": self.correlation_id, "address": self.context["address"]}
        self.publish("shipment_requested", parcel)

    @during("awaiting_payment", on="payment_declined")
    def decline(self, payment: Payload) -> None:
        self.fail(payment["decline_code"])

    @during(["in_review", "awaiting_payment"], on="order_withdrawn")
    def withdraw(self, request: Payload) -> None:
        self.fail("withdrawn by the customer")

    @during("awaiting_shipment", on="order_shipped")
    def send_tracking(self, shipment: Payload) -> None:
        self.context["tracking"] = shipment["tracking"]
        mailer.send(self.context["customer_id"], f"Your parcel is on its way: {shipment['tracking']}")

    @during("awaiting_delivery", on="order_delivered")
    def close_order(self, shipment: Payload) -> None:
        warehouse.settle(self.context["reservation"])

    @during("awaiting_delivery", on="order_lost")
    def give_up(self, shipment: Payload) -> None:
        del self.context["parcel_id"]
        self.fail("lost by the carrier")

    @compensation(retry_policy=RetryPolicy(max_attempts=10, base=5, cap=600, retry_on=[GatewayUnavailable]))
    def refund(self) -> None:
        self.context["refund"] = gateway.refund(self.context["charge"], key=self.idempotency_key)
        if "parcel_id" in self.context:
            self.publish("shipment_recalled", {"parcel_id": self.context["parcel_id"]})

    @compensation
    def release_stock(self) -> None:
        warehouse.release(self.context["reservation"])


class ShipmentSaga(Saga):
    correlate_by = "parcel_id"
    finish_with = ("delivered", "lost")

    @start_with("shipment_requested", compensate="void_label")
    def buy_label(self, parcel: Payload) -> None:
        self.context["order_id"] = parcel["order_id"]
        self.context["tracking"] = carrier.buy_label(self.correlation_id, parcel["address"], key=self.idempotency_key)

    @during("awaiting_pickup", on="parcel_collected")
    def announce(self, scan: Payload) -> None:
        self.publish("order_shipped", self.context)

    @during("in_transit", on="parcel_delivered")
    def confirm(self, scan: Payload) -> None:
        self.publish("order_delivered", self.context)

    @during("in_transit", on="parcel_lost")
    def write_off(self, scan: Payload) -> None:
        self.publish("order_lost", self.context)
        self.transition_to("lost")

    @during(ANY, on="shipment_recalled")
    def recall(self, request: Payload) -> None:
        self.fail("the order was rolled back")

    @compensation
    def void_label(self) -> None:
        carrier.void_label(self.context["tracking"])
