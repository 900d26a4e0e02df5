import pytest

from observer import Client
from tests.support.site import Site


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    """One broker for all these tests."""
    site = Site(tmp_path_factory.mktemp("notes"))
    site("trust")
    yield site
    site.close()


@pytest.fixture
def site(broker, tmp_path):
    """A workspace of its own at that broker."""
    site = Site(tmp_path)
    site.home = broker.home
    site.env["OBSERVER_HOME"] = str(broker.home)
    return site


@pytest.fixture
def client(site):
    with Client(str(site.home / "broker.sock")) as client:
        yield client
