import pytest

from tests.operating.shop import World, bank, order_saga


@pytest.fixture
def world():
    return World()


@pytest.fixture
def app(make_app, world, clock):
    return make_app(order_saga(world), domains=[bank(world)], clock=clock)


@pytest.fixture
def operator(app):
    return app.operator
