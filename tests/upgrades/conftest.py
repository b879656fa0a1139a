import pytest

from tests.upgrades.release import RELEASE_0001, install_release


@pytest.fixture(scope="session")
def run_0001(tmp_path_factory):
    return install_release(RELEASE_0001, tmp_path_factory.mktemp("release"))
