"""Makes connections as the application's own Engine would, outside its pool."""

from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

from sqlalchemy import Engine, event

_defaults: ContextVar[Mapping[str, Any] | None] = ContextVar("connect_defaults", default=None)


def accept_defaults(engine: Engine) -> None:
    """Lets `connect_like` add arguments for the driver. The application's own connections get none of them."""
    if not event.contains(engine, "do_connect", _add_defaults):
        event.listen(engine, "do_connect", _add_defaults, insert=True)


def connect_like(engine: Engine, defaults: Mapping[str, Any] | None = None) -> Any:
    """A new driver connection, made with the engine's arguments and listeners, and `defaults` where it has none."""
    token = _defaults.set(defaults)
    try:
        pooled = engine.pool.recreate().connect()
    finally:
        _defaults.reset(token)
    pooled.detach()
    return pooled.dbapi_connection


def _add_defaults(_dialect: object, _record: object, _arguments: object, keywords: dict[str, Any]) -> None:
    for name, value in (_defaults.get() or {}).items():
        keywords.setdefault(name, value)
