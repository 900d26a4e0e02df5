import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support.bench import Bench
from tests.support.site import Site

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"a skipped test fails in CI: {report.longrepr}"
    return report


@pytest.fixture
def site(tmp_path, monkeypatch):
    """An empty workspace with an embedded broker of its own, for the command and for clients in this process."""
    site = Site(tmp_path)
    monkeypatch.delenv("OBSERVER_SOCKET", raising=False)
    monkeypatch.setenv("OBSERVER_HOME", str(site.home))
    yield site
    site.close()


@pytest.fixture
def client(site):
    with site.client() as client:
        yield client


@pytest.fixture(scope="session")
def public_vectors():
    folder = Path(__file__).parents[2] / "shared" / "vectors"
    if not folder.is_dir():
        pytest.skip(f"the public test data is not in {folder}")
    return folder


@pytest.fixture
def open_folder():
    """A folder that other uids can enter, which pytest's own are not."""
    folder = Path(tempfile.mkdtemp(prefix="observer-test-"))
    folder.chmod(0o755)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def bench(tmp_path):
    bench = Bench(tmp_path)
    yield bench
    bench.close()
