import pytest

from tests.support.site import Site


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    """One broker for all these tests."""
    site = Site(tmp_path_factory.mktemp("notes"))
    yield site
    site.close()


@pytest.fixture
def site(broker, tmp_path, monkeypatch):
    """A workspace of its own at that broker."""
    site = Site(tmp_path)
    site.home = broker.home
    site.env["OBSERVER_HOME"] = str(broker.home)
    monkeypatch.delenv("OBSERVER_SOCKET", raising=False)
    monkeypatch.setenv("OBSERVER_HOME", str(broker.home))
    return site
