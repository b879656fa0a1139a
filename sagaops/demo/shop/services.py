"""Stand-ins for the clients of a payment gateway, a warehouse, a carrier and a mail server. None uses the network."""

import zlib
from collections import deque
from collections.abc import Mapping, Sequence

DISPUTED_CARD = "tok_disputed"


class GatewayUnavailable(ConnectionError):
    pass


class ChargeDisputed(Exception):
    pass


class MailDeferred(Exception):
    pass


def _reference(prefix: str, key: str) -> str:
    """The same key gives the same answer, as it would from a real service."""
    return f"{prefix}{zlib.crc32(key.encode()):08x}"


class Gateway:
    is_down = False

    def capture(self, card_token: str, amount: str, *, key: str) -> str:
        self._post("/v1/captures", key)
        return _reference("ch_disputed_" if card_token == DISPUTED_CARD else "ch_", key)

    def refund(self, charge: str, *, key: str) -> str:
        self._post("/v1/refunds", key)
        if charge.startswith("ch_disputed_"):
            raise ChargeDisputed(f"{charge} cannot be refunded: the cardholder's bank has opened a dispute")
        return _reference("re_", key)

    def _post(self, path: str, key: str) -> None:
        if self.is_down:
            raise GatewayUnavailable(f"503 Service Unavailable from POST {path} ({_reference('req_', key)})")


class Warehouse:
    def reserve(self, items: Sequence[Mapping[str, object]], *, key: str) -> str:
        return _reference("rsv_", key)

    def release(self, reservation: str) -> None:
        """Puts the items back on sale."""

    def settle(self, reservation: str) -> None:
        """Books the items as sold."""


class Carrier:
    def __init__(self) -> None:
        self.pickups: deque[str] = deque(maxlen=10_000)

    def buy_label(self, parcel_id: str, address: Mapping[str, str], *, key: str) -> str:
        depot = self._depot_for(address)
        self.pickups.append(parcel_id)
        return _reference(f"{depot}-", key).upper()

    def void_label(self, tracking: str) -> None:
        """Has the parcel sent back, if it has left."""

    def _depot_for(self, address: Mapping[str, str]) -> str:
        # The demo's bug: some addresses have no postcode. Resuming helps only with a corrected payload.
        return address["country"] + address["postcode"][:2]


class Mailer:
    is_busy = False

    def send(self, customer_id: int, text: str) -> None:
        if self.is_busy:
            raise MailDeferred(f"451 4.7.1 Too many messages, try again later (customer {customer_id})")


gateway, warehouse, carrier, mailer = Gateway(), Warehouse(), Carrier(), Mailer()
