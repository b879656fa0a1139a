"""A starter saga: an order is charged, packed and delivered. If it cannot be packed, it is refunded."""

from datetime import timedelta
from pathlib import Path
from typing import Any

from sagaops import FAIL, App, RetryPolicy, Saga, compensation, during, start_with


class OrderSaga(Saga):
    correlate_by = "order_id"
    finish_with = "completed"
    retry_policy = RetryPolicy(max_attempts=5, retry_on=[ConnectionError, TimeoutError])

    @start_with("order_placed", compensate="refund")
    def charge(self, payload: dict[str, Any]) -> None:
        # A step can run more than once. Give self.idempotency_key to the service that you call.
        self.context["charged"] = payload["total"]

    @during("awaiting_packing", on="order_packed", timeout=timedelta(days=2), on_timeout=FAIL)
    def label(self, payload: dict[str, Any]) -> None:
        self.context["parcel"] = payload["parcel"]

    @during("awaiting_packing", on="out_of_stock")
    def give_up(self, payload: dict[str, Any]) -> None:
        self.fail("out of stock")

    @during("awaiting_delivery", on="order_delivered")
    def close(self, payload: dict[str, Any]) -> None:
        self.context["delivered"] = True

    @compensation
    def refund(self) -> None:
        self.context["refunded"] = self.context["charged"]


app = App(Path(__file__).with_name("sagaops.db"), sagas=[OrderSaga])
