"""Stand-ins for the clients of airlines, hotels, a border agency and a card processor. None uses the network."""

from collections import deque

UNKNOWN_COUNTRY = "XK"
_VISA_FREE = {"DE": True, "FR": True, "NL": True, "BR": True, "IN": False, "NG": False}


class Partners:
    """They answer later, with an event."""

    def __init__(self) -> None:
        self.requests: deque[tuple[str, str]] = deque(maxlen=10_000)

    def request(self, what: str, reference: str) -> None:
        self.requests.append((what, reference))

    def cancel(self, booking: str) -> None:
        """Gives the seat, the room or the visa back."""


class Cards:
    is_down = False

    def charge(self, amount: int, *, key: str) -> str:
        self._connect()
        return f"ch_{key[:10]}"

    def refund(self, charge: str, *, key: str) -> None:
        self._connect()

    def _connect(self) -> None:
        if self.is_down:
            raise ConnectionRefusedError("the card processor refused the connection")


def needs_visa(country: str) -> bool:
    return not _VISA_FREE[country]  # The demo's bug: the table lacks a country.


partners, cards = Partners(), Cards()
