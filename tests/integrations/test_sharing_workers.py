import threading

from tests.integrations.sagas import one_step
from tests.support import running, wait_until


def test_a_backlog_in_one_saga_does_not_starve_another(make_app):
    ran = []
    app = make_app(*(one_step(name, lambda saga: ran.append(type(saga).__name__)) for name in ("Bulk", "Urgent")))
    app.publish_many([("bulk", {"id": id}) for id in range(600)] + [("urgent", {"id": id}) for id in range(5)])
    app.worker(4).work(drain=True)
    assert (len(ran), ran[:60].count("Urgent")) == (605, 5)


def test_a_saga_with_its_own_worker_cannot_take_the_others_slots(make_app):
    held, release = [], threading.Event()
    slow = one_step("Slow", lambda saga: (held.append(1), release.wait(30)))
    app = make_app(slow, one_step("Quick", lambda saga: None))
    app.publish_many([("slow", {"id": id}) for id in range(10)])
    with running(app.worker(2, sagas=[slow])), running(app.worker(2, sagas=["Quick"])):
        wait_until(lambda: len(held) == 2)
        app.publish_many([("quick", {"id": id}) for id in range(10)])
        wait_until(lambda: app.instances("Quick").finished().count() == 10)
        assert len(held) == 2
        release.set()
