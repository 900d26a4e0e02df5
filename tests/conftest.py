import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support.installs import call, chown, copy_sources, install, made_once
from tests.support.rig import Rig
from tests.support.site import Site
from tests.support.system import FIRST, System

ORDINARY_UID = 61010
_SHARED_FOLDER = "OBSERVER_TEST_SHARED_FOLDER"

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_configure(config):
    if not hasattr(config, "workerinput"):
        folder = os.environ[_SHARED_FOLDER] = tempfile.mkdtemp(prefix="observer-test-")
        os.chmod(folder, 0o755)
        config.add_cleanup(lambda: shutil.rmtree(folder))


def pytest_xdist_auto_num_workers():
    """One more than there are cores, since tests wait for disks, downloads and the broker's timeouts."""
    return len(os.sched_getaffinity(0)) + 1


def pytest_collection_modifyitems(items):
    """A test that asks for more time begins first, or the others would end long before it."""
    items.sort(key=lambda item: not item.get_closest_marker("timeout"))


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
def rig(tmp_path):
    rig = Rig(tmp_path)
    yield rig
    rig.close()


@pytest.fixture(scope="session")
def shared_folder():
    """One for all of pytest's workers, which other uids can enter."""
    return Path(os.environ[_SHARED_FOLDER])


@pytest.fixture(scope="session")
def from_wheel(shared_folder):
    def build(folder):
        call(sys.executable, "-m", "build", "--wheel", "--outdir", folder, copy_sources(folder / "source"))

    (wheel,) = made_once(shared_folder / "dist", build).glob("*.whl")
    return str(made_once(shared_folder / "from-wheel", lambda folder: install(folder, wheel)) / "bin/observer")


@pytest.fixture
def as_root():
    if os.geteuid() != 0:
        pytest.skip("acting as other uids needs root")


@pytest.fixture
def user_site(as_root, open_folder, from_wheel):
    """A site of an ordinary user's."""
    site = Site(open_folder, from_wheel, ORDINARY_UID)
    chown(open_folder, ORDINARY_UID)
    yield site
    site.close()


@pytest.fixture
def system(as_root, open_folder, from_wheel):
    system = System(open_folder, from_wheel)
    yield system
    system.close()


@pytest.fixture
def system_site(system):
    return system.site(FIRST)


_SITES = {"site": "as oneself", "user_site": "as an ordinary user", "system_site": "through the system broker"}


@pytest.fixture(params=_SITES, ids=_SITES.get)
def either_site(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def checker():
    """Gives the path of somebody else's program, by its name."""

    def find(name):
        path = Path(sys.prefix, "checkers/bin", name)
        if not path.exists():
            pytest.skip(f"{name} is not installed: scripts/checkers does that")
        return path

    return find
