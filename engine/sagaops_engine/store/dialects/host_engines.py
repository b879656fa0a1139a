"""Makes connections as the application's own Engine would, outside its pool."""

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any

from sqlalchemy import Engine

_defaults: ContextVar[Mapping[str, Any] | None] = ContextVar("connect_defaults", default=None)


def accept_defaults(engine: Engine) -> None:
    """Lets `connect_like` add arguments for the driver. The application's own connections get none of them."""
    # Not a `do_connect` listener: in SQLAlchemy 2.0, what one adds stays for all of the engine's later connections.
    if not isinstance(engine.dialect.connect, _ConnectWithDefaults):
        engine.dialect.connect = _ConnectWithDefaults(engine.dialect.connect)  # type: ignore[method-assign]


def connect_like(engine: Engine, defaults: Mapping[str, Any] | None = None) -> Any:
    """A new driver connection, made with the engine's arguments and listeners, and `defaults` where it has none."""
    token = _defaults.set(defaults)
    try:
        pooled = engine.pool.recreate().connect()
    finally:
        _defaults.reset(token)
    pooled.detach()
    return pooled.dbapi_connection


def current_defaults() -> Mapping[str, Any]:
    """For a `do_connect` listener that connects by itself: the defaults of the `connect_like` that is under way."""
    return _defaults.get() or {}


class _ConnectWithDefaults:
    def __init__(self, connect: Callable[..., Any]) -> None:
        self._connect = connect

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self._connect(*arguments, **{**current_defaults(), **keywords})
