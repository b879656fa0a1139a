from sqlalchemy import create_engine, make_url

from sagaops import App
from tests.operating.shop import order_saga, send


def polled(follower):
    return [(row.correlation_id, row.name) for row in follower.poll()]


def test_each_row_comes_once_after_the_backlog(app, operator):
    send(app, 1, "placed", "paid")
    follower = operator.rows().where("kind:event").follow(backlog=1)
    send(app, 2, "placed", "paid")
    assert polled(follower) == [("1", "paid"), ("2", "placed"), ("2", "paid")]
    assert polled(follower) == []


def test_a_row_that_fails_after_it_was_first_seen_still_comes(app, operator):
    follower = operator.rows().where("status:failed").follow()
    app.publish_many([("placed", {"id": 1}), ("paid", {"id": 1, "parts": 0})])
    assert polled(follower) == []
    app.drain()
    assert (polled(follower), polled(follower)) == ([("1", "paid")], [])


def test_rows_that_commit_out_of_order_are_not_missed(postgres_url, world):
    app = App(postgres_url, [order_saga(world)])
    app.migrate()
    engine = create_engine(make_url(postgres_url).set(drivername="postgresql+psycopg"))
    with engine.connect() as before, engine.connect() as slow, engine.connect() as undone:
        app.publish("placed", {"id": "before"}, connection=before)
        app.publish("placed", {"id": "old"})
        follower = app.operator.rows().follow()
        app.publish("placed", {"id": "slow"}, connection=slow)
        app.publish("placed", {"id": "undone"}, connection=undone)
        for number in range(4):
            app.publish("placed", {"id": number})
            assert polled(follower) == [(str(number), "placed")]
        undone.rollback()
        for key, connection in (("before", before), ("slow", slow)):
            assert polled(follower) == polled(follower) == []
            connection.commit()
            assert polled(follower) == [(key, "placed")]
    assert polled(follower) == polled(follower) == [] and not follower._seen
    engine.dispose()
    app.close()
