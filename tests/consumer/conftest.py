import shutil
import tempfile
from pathlib import Path

import pytest

from tests.consumer.steps import Consumer
from tests.consumer.stores import Cluster


@pytest.fixture
def site(site):
    # In place, so that closing it is quick too.
    site.__class__ = Consumer
    return site


@pytest.fixture(scope="session")
def cluster():
    initdb = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=shutil.which("initdb"))
    if not initdb:
        pytest.skip("PostgreSQL is not installed: `scripts/setup tests` does that")
    with tempfile.TemporaryDirectory(prefix="observer-test-") as folder:
        cluster = Cluster(Path(initdb).parent, Path(folder))
        yield cluster
        cluster.close()


@pytest.fixture
def postgresql(site, cluster):
    site.stores = cluster
    yield cluster
    cluster.release()


@pytest.fixture(params=["sqlite", "postgresql"])
def either_store(request):
    if request.param == "postgresql":
        request.getfixturevalue("postgresql")
