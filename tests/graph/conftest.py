import pytest

from tests.support.site import Site


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    """A site whose broker serves a whole module, also for clients in this process."""
    site = Site(tmp_path_factory.mktemp("graph"))
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("OBSERVER_SOCKET", raising=False)
        patch.setenv("OBSERVER_HOME", str(site.home))
        yield site
    site.close()


@pytest.fixture
def site(broker, tmp_path):
    """A workspace of its own on that broker."""
    site = Site(tmp_path)
    site.env["OBSERVER_HOME"] = str(broker.home)
    return site
