"""The order saga that the tests of the engine, the operator API, the command line and the console all run."""

from sagaops import ANY, FAIL, RetryPolicy, Saga, after_rollback, compensation, during, start_with

NO_RETRY = RetryPolicy(max_attempts=1)


def order_saga(act, retries=NO_RETRY, *, deadline=None, packing=False, after_sales=False):
    """placed, then paid (within `deadline` seconds) and shipped. Each function calls `act(its name, saga, payload)`.

    With `packing`, packed comes before shipped. With `after_sales`, a shipment can be recalled until it is delivered,
    noted and withdrawn may come at any time, and a rollback ends in an apology.
    """
    timeout = {"timeout": deadline, "on_timeout": FAIL} if deadline else {}

    class Order(Saga):
        correlate_by = "id"
        finish_with = ("completed", "abandoned") if after_sales else "completed"
        retry_policy = retries

        @start_with("placed", compensate="refund")
        def charge(self, payload):
            act("charge", self, payload)

        @compensation(retry_policy=retries)
        def refund(self):
            act("refund", self, None)

        @during("awaiting_payment", on="paid", compensate="release", **timeout)
        def reserve(self, payload):
            act("reserve", self, payload)

        @compensation(retry_policy=retries)
        def release(self):
            act("release", self, None)

        if packing:

            @during("awaiting_packing", on="packed", compensate="unpack")
            def pack(self, payload):
                act("pack", self, payload)

            @compensation(retry_policy=retries)
            def unpack(self):
                act("unpack", self, None)

        @during("awaiting_shipment", on="shipped", compensate="recall" if after_sales else None)
        def ship(self, payload):
            act("ship", self, payload)

        if after_sales:

            @compensation(retry_policy=retries)
            def recall(self):
                act("recall", self, None)

            @during("awaiting_delivery", on="delivered")
            def close(self, payload):
                act("close", self, payload)

            @during(ANY, on="noted", compensate="unnote")
            def note(self, payload):
                act("note", self, payload)

            @compensation(retry_policy=retries)
            def unnote(self):
                act("unnote", self, None)

            @during(ANY, on="withdrawn")
            def withdraw(self, payload):
                self.fail("withdrawn")

            @after_rollback(retry_policy=retries)
            def apologise(self):
                act("apologise", self, None)

    return Order
