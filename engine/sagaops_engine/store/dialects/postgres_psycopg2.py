"""Connects for an application whose Engine has psycopg2, which lacks the pipeline that the engine needs."""

from collections.abc import Mapping
from contextlib import closing
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import Engine

from sagaops_engine.store.dialects import host_engines


def connect_like_psycopg2(host: Engine, defaults: Mapping[str, Any]) -> Any:
    """Has the Engine connect, and then connects with psycopg to the same place with the same settings."""
    try:
        with closing(host_engines.connect_like(host, defaults)) as model, model.cursor() as cursor:
            arguments = {**defaults, **conninfo_to_dict(model.dsn), "password": model.info.password}
            cursor.execute("SHOW transaction_isolation")
            (isolation,) = cursor.fetchone()
            cursor.execute(
                "SELECT name, setting FROM pg_settings WHERE source = 'session' AND name !~ '^transaction_' "
                "UNION ALL SELECT 'role', current_setting('role')"
            )
            settings = cursor.fetchall()
    except host.dialect.loaded_dbapi.Error as error:
        raise psycopg.OperationalError(str(error)) from error
    driver = psycopg.connect(autocommit=True, **arguments)
    driver.isolation_level = psycopg.IsolationLevel[isolation.upper().replace(" ", "_")]
    for name, value in settings:
        # Nothing is set where it need not be, as behind a pooler it would outlast the transaction.
        changing = "SELECT set_config(%(name)s, %(value)s, false) WHERE current_setting(%(name)s) <> %(value)s"
        driver.execute(changing, {"name": name, "value": value}, prepare=False)
    return driver
