"""A web application that takes orders and a payment provider's webhooks, and runs its own worker.

    pip install fastapi uvicorn aiosqlite 'sqlalchemy[asyncio]'
    WEBHOOK_SECRET=change-me uvicorn webhooks:api

For PostgreSQL, set DATABASE_URL=postgresql+psycopg://... and first run: sagaops --app webhooks:app migrate
"""

import asyncio
import hmac
import os
from contextlib import asynccontextmanager
from datetime import timedelta
from typing import Annotated, Literal

from fastapi import FastAPI, Header, HTTPException, Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ValidationError
from sqlalchemy.exc import IntegrityError
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from sagaops import FAIL, App, InputError, LedgerUnavailableError, Saga, during, start_with
from sagaops.integrations.asgi import running_worker

DATABASE_URL = os.environ.get("DATABASE_URL", "sqlite+aiosqlite:///webhooks.db")


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"
    id: Mapped[str] = mapped_column(primary_key=True)
    cents: Mapped[int]


class NewOrder(BaseModel):
    order_id: str
    cents: int


class Payment(BaseModel):
    type: Literal["payment_settled", "payment_failed"]
    order_id: str


class OrderSaga(Saga):
    correlate_by = "order_id"
    finish_with = "paid"

    @start_with("order_placed")
    async def open(self, order: NewOrder):
        self.context["cents"] = order.cents

    @during("awaiting_payment", on="payment_settled", timeout=timedelta(hours=1), on_timeout=FAIL)
    async def accept(self, payment: Payment):
        self.context["paid"] = True

    @during("awaiting_payment", on="payment_failed")
    async def decline(self, payment: Payment):
        self.fail("the payment failed")


app = App(DATABASE_URL, sagas=[OrderSaga])
engine = create_async_engine(DATABASE_URL)
sessions = async_sessionmaker(engine)


@asynccontextmanager
async def lifespan(api):
    async with engine.begin() as connection:
        await connection.run_sync(Base.metadata.create_all)
    async with running_worker(app):
        yield {"secret": os.environ["WEBHOOK_SECRET"].encode()}
    await engine.dispose()


api = FastAPI(lifespan=lifespan)


@api.post("/orders", status_code=201)
async def place_order(order: NewOrder):
    """The order's row and its event commit together, or neither does."""
    try:
        async with sessions.begin() as session:
            session.add(Order(id=order.order_id, cents=order.cents))
            await app.publish_async("order_placed", order.model_dump(), connection=session)
    except IntegrityError:
        raise HTTPException(409, "That order exists.") from None


@api.post("/webhooks/payments", status_code=202)
async def take_payment(request: Request, signature: Annotated[str, Header()]):
    """The provider may send an event twice, or before the order is known. Both are harmless."""
    body = await request.body()
    if not hmac.compare_digest(signature.encode(), hmac.new(request.state.secret, body, "sha256").hexdigest().encode()):
        raise HTTPException(401, "The signature is wrong.")
    payment = Payment.model_validate_json(body)
    (receipt,) = await app.publish_async(payment.type, payment.model_dump())
    return {"outcome": receipt.outcome}


@api.get("/orders/{order_id}")
async def show_order(order_id: str):
    order = await asyncio.to_thread(app.instances(OrderSaga).find_by_correlation, order_id)
    if order is None:
        raise HTTPException(404, "There is no such order.")
    return {"state": order.state}


@api.exception_handler(InputError)
@api.exception_handler(ValidationError)
async def refuse_input(request, error):
    return JSONResponse({"detail": str(error)}, 422)


@api.exception_handler(LedgerUnavailableError)
async def ask_for_a_retry(request, error):
    return JSONResponse({"detail": "Try again shortly."}, 503)
