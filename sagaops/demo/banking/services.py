"""Stand-ins for a card printer and for the code that words statements. Neither uses the network."""


class Printer:
    is_slow = False

    def order(self, account: str) -> None:
        if self.is_slow:
            raise TimeoutError(f"the printer took the order for {account}, and did not answer within 30 s")


class Statements:
    def note(self, account: str, amount: int) -> str:
        # The demo's bug: accounts from before the renumbering have no branch in their number.
        branch, _ = account.split("-")
        return f"{amount} paid in at branch {branch}"


printer, statements = Printer(), Statements()
