import pytest


@pytest.fixture(autouse=True)
def forget_commits():
    from hotel import sagas

    sagas.committed.clear()
