"""What the bank can be asked to do. Amounts are whole units of its one currency."""

from sqlalchemy import Update, insert, select, update

from sagaops import CommandRun, Domain, Refused
from sagaops.demo.banking import services
from sagaops.demo.banking.tables import accounts, customers, scheduled_payments, transfers

banking = Domain("Banking", external=["ApplicationReceived", "ApplicationCleared", "ApplicationDeclined"])


@banking.command("Account.Open", emits=["AccountOpened"], effect="local")
def open_account(command: CommandRun, number: str, customer: str) -> None:
    if command.connection.scalar(select(accounts.c.number).where(accounts.c.number == number)):
        raise Refused(f"account {number} exists already")
    if not command.connection.scalar(select(customers.c.id).where(customers.c.id == customer)):
        command.connection.execute(insert(customers).values(id=customer))
    command.connection.execute(insert(accounts).values(number=number, customer=customer, balance=0))
    command.emit("AccountOpened", {"number": number, "customer": customer})


@banking.command("Account.Debit", emits=["AccountDebited"], effect="local")
def debit(command: CommandRun, number: str, amount: int) -> None:
    _require_positive(amount)
    if _balance_if_open(command, number) < amount:
        raise Refused("insufficient funds")
    command.connection.execute(_adding(-amount, number))
    command.emit("AccountDebited", {"number": number, "amount": amount})


@banking.command("Account.Credit", emits=["AccountCredited"], effect="local")
def credit(command: CommandRun, number: str, amount: int) -> None:
    _require_positive(amount)
    _balance_if_open(command, number)
    command.connection.execute(_adding(amount, number))
    services.statements.note(number, amount)
    command.emit("AccountCredited", {"number": number, "amount": amount})


@banking.command("Account.Refund", effect="local")
def refund(command: CommandRun, number: str, amount: int) -> None:
    """Undoes a debit. Unlike a credit, it also reaches an account that has been frozen since."""
    command.connection.execute(_adding(amount, number))


@banking.command("Account.Freeze", emits=["AccountFrozen"], effect="local")
def freeze(command: CommandRun, number: str) -> None:
    _balance_if_open(command, number)
    command.connection.execute(update(accounts).where(accounts.c.number == number).values(status="frozen"))
    command.emit("AccountFrozen", {"number": number})


@banking.command("Customer.Suspend", emits=["CustomerSuspended"], effect="local")
def suspend(command: CommandRun, customer: str) -> None:
    if not command.connection.execute(
        update(customers).where(customers.c.id == customer).values(suspended=True)
    ).rowcount:
        raise Refused(f"there is no customer {customer}")
    command.emit("CustomerSuspended", {"customer": customer})


@banking.command("Transfer.Request", emits=["TransferRequested"], effect="local")
def request_transfer(command: CommandRun, reference: str, source: str, target: str, amount: int) -> None:
    _require_positive(amount)
    if command.connection.scalar(select(transfers.c.reference).where(transfers.c.reference == reference)):
        raise Refused(f"the reference {reference} has been used")
    transfer = {"reference": reference, "source": source, "target": target, "amount": amount}
    command.connection.execute(insert(transfers).values(transfer))
    command.emit("TransferRequested", transfer)


@banking.command("Transfer.Mark", effect="local")
def mark_transfer(command: CommandRun, reference: str, status: str) -> None:
    command.connection.execute(update(transfers).where(transfers.c.reference == reference).values(status=status))


@banking.command("Transfer.Settle", emits=["TransferSettled"], effect="local")
def settle_transfer(command: CommandRun, reference: str) -> None:
    mark_transfer(command, reference, "settled")
    command.emit("TransferSettled", {"reference": reference})


@banking.command("Payment.Collect", emits=["PaymentFailed"], effect="local")
def collect_payment(command: CommandRun, payment: str) -> None:
    _try_payment(command, payment, is_retry=False)


@banking.command("Payment.Retry", emits=["PaymentFailed"], effect="local")
def retry_payment(command: CommandRun, payment: str) -> None:
    _try_payment(command, payment, is_retry=True)


@banking.command("Card.Order", effect="once")
def order_card(command: CommandRun, number: str) -> None:
    """The printer takes no idempotency key, so a second call would post a second card."""
    services.printer.order(number)


def _try_payment(command: CommandRun, payment: str, *, is_retry: bool) -> None:
    this_one = scheduled_payments.c.id == payment
    due = command.connection.execute(select(scheduled_payments).where(this_one).with_for_update()).first()
    if due is None:
        raise Refused(f"there is no payment {payment}")
    if is_retry and due.max_attempts is not None and due.attempts >= due.max_attempts:
        raise Refused(f"the limit of {due.max_attempts} attempts is reached")
    attempts = due.attempts + 1 if is_retry else 0
    command.connection.execute(update(scheduled_payments).where(this_one).values(attempts=attempts))
    if _balance_if_open(command, due.source) < due.amount:
        command.emit("PaymentFailed", {"payment": payment})
    else:
        _balance_if_open(command, due.target)
        command.connection.execute(_adding(-due.amount, due.source))
        command.connection.execute(_adding(due.amount, due.target))


def _balance_if_open(command: CommandRun, number: str) -> int:
    """Locks the account until the command commits."""
    account = command.connection.execute(select(accounts).where(accounts.c.number == number).with_for_update()).first()
    if account is None:
        raise Refused(f"there is no account {number}")
    if account.status != "open":
        raise Refused(f"account {number} is {account.status}")
    return int(account.balance)


def _adding(amount: int, number: str) -> Update:
    return update(accounts).where(accounts.c.number == number).values(balance=accounts.c.balance + amount)


def _require_positive(amount: int) -> None:
    if amount <= 0:
        raise Refused("the amount must be more than zero")
