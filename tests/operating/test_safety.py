import msgspec
import psycopg
import pytest
from sqlalchemy import make_url

from sagaops import Action, App, FilterError, InputError, Operator, ReadOnlyError
from sagaops_engine.values.masking import MASK
from tests.operating.shop import order_saga, send


def see_everything(operator):
    order, row = operator.find(1), next(iter(operator.rows()))
    views = [operator.overview(), operator.failures(), operator.audit(), operator.causes(row.id), operator.series()]
    views += [order, order.history(), order.why(), order.timeline(), order.rollback(), operator.rows().follow(9).poll()]
    return msgspec.json.encode([*views, operator.instances().preview("resume").effects]).decode()


def test_a_masked_value_is_never_shown_probed_or_written_back(app, database_url):
    send(app, 1, "placed", "paid", parts=0, card={"Token": "hunter2"})
    assert "hunter2" in see_everything(app.operator)
    with Operator(database_url, mask=True) as operator, Operator(database_url, mask=["parts"]) as custom:
        assert "hunter2" not in see_everything(operator)
        assert custom.find(1).context == {"id": 1, "parts": MASK, "card": {"Token": "hunter2"}}
        order = operator.find(1)
        with pytest.raises(FilterError, match="masked"):
            operator.instances().where("context.card.Token:hunter2")
        assert not app.instances().having("context.card", '{"Token":"hunter2"}')
        with pytest.raises(FilterError, match="masked"):
            operator.instances().having("context.card", '{"Token":"hunter2"}').count()
        with pytest.raises(InputError, match="hidden value"):
            order.resume(payload=order.history()[1].payload)
        assert "hunter3" not in operator.preview(Action("resume", payload={"token": "hunter3"}), [order]).command


def test_read_only_refuses_every_write(app, database_url):
    send(app, 1, "placed", "paid", parts=0)
    with Operator(database_url, read_only=True) as operator:
        order, preview = operator.find(1), operator.instances().preview("cancel")
        for write in (order.resume, order.ack, preview.run, lambda: operator.pause("Order")):
            with pytest.raises(ReadOnlyError):
                write()
        assert operator.audit().items == [] and order.refresh().suspended


def test_a_role_that_can_only_select_sees_everything_in_a_schema(postgres_url, world):
    app = App(postgres_url, [order_saga(world)], schema="ours")
    app.migrate()
    send(app, 1, "placed", "paid", parts=0)
    app.close()
    with psycopg.connect(postgres_url, autocommit=True) as admin:
        admin.execute("CREATE ROLE onlooker LOGIN PASSWORD 'looks'; GRANT USAGE ON SCHEMA ours TO onlooker")
        admin.execute("GRANT SELECT ON ALL TABLES IN SCHEMA ours TO onlooker")
        try:
            with Operator(make_url(postgres_url).set(username="onlooker", password="looks"), schema="ours") as operator:
                assert "ZeroDivisionError" in see_everything(operator) and "looks" not in operator.address
        finally:
            admin.execute("DROP OWNED BY onlooker; DROP ROLE onlooker")
