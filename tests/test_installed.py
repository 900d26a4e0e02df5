"""The main job, with Observer installed outside the checkout."""

import os
import shutil
import subprocess
import sysconfig

import pytest

from tests.support.installs import call, chown, copy_sources, install
from tests.support.reference import root_of
from tests.support.site import Site

BROKER, AGENT, STRANGER = 61001, 61002, 61003
AGENT_SCRIPT = """
set -e
echo 'print("é")' | observer write 'lib/naïve ünï/новый.py'
observer mv lib/json lib/json2
observer rm -r lib/email
observer-python -c 'from observer import Client
with Client() as client, client.open(".") as interval:
    interval.write("lib/os.py", b"# replaced")
    interval.link("lib/link", "os.py")'
if echo direct > lib/abc.py; then exit 1; fi
if echo denied | observer write README; then exit 1; fi
"""


@pytest.fixture
def from_git(open_folder):
    sources = copy_sources(open_folder / "source")
    commit = "git init -q && git add . && git -c user.name=Test -c user.email=test@example.invalid commit -qm all"
    call("sh", "-c", commit, cwd=sources)
    # CI runs all else on the system's Python. This one may live under a home, which the sandbox hides.
    return install(open_folder / "from-git", f"git+file://{sources}", os.environ.get("OBSERVER_TEST_OTHER_PYTHON"))


def plant_repository(site):
    """Python's own library and its git objects: a few thousand real files."""
    skipped = shutil.ignore_patterns("site-packages", "__pycache__", "*.so", "*.a")
    shutil.copytree(sysconfig.get_path("stdlib"), site.workspace / "lib", ignore=skipped, symlinks=True)
    script = "ln -s lib/os.py link; ln -s /no dangling; echo > 'café 名前'; git init -q; git add .; git commit -qm all"
    subprocess.run(["sh", "-ec", script], cwd=site.workspace, env=site.env, check=True)
    assert sum(1 for _ in site.workspace.rglob("*")) > 1000


def do_the_main_job(site):
    before, store = root_of(site.workspace), site.store()
    authority = ("--read-only", "--scope", "lib")
    declaration = site.save("declaration.json", "declare", "--store", store, *authority)
    done = site("run", *authority, "--declaration", declaration, "--", "sh", "-c", AGENT_SCRIPT)
    assert "Read-only file system" in done.stderr
    report = site.verify()
    assert (report["before_root"], report["after_root"]) == (before, root_of(site.workspace))
    assert (report["counts"]["accepted"], report["counts"]["denied"], report["blocks"]) == (5, 1, [])
    assert (site.workspace / "lib/link").read_text() == "# replaced"
    site("admit", site.out / "bundle", "--store", store)
    site("admit", site.out / "bundle", "--store", store, status=1)
    return report


@pytest.mark.parametrize("installed", ["from_wheel", "from_git"])
def test_the_main_job_on_a_real_repository(tmp_path, request, installed):
    site = Site(tmp_path, request.getfixturevalue(installed))
    plant_repository(site)
    try:
        assert do_the_main_job(site)["custody"] == "user"
    finally:
        site.close()


@pytest.mark.usefixtures("as_root")
def test_the_main_job_as_an_ordinary_user_beside_what_they_cannot_read(open_folder, from_wheel):
    site = Site(open_folder, from_wheel, AGENT)
    plant_repository(site)
    chown(open_folder, AGENT)
    try:
        do_the_main_job(site)
        (site.workspace / "roots").mkdir()
        (site.workspace / "private").write_text("kept")
        (site.workspace / "private").chmod(0o600)
        site.host("mkdir -m 555 ro")
        site.run("for path in private roots/f ro/f; do echo x | observer write $path; done; true")
        assert site.gaps() == {"unobserved": ["private"]}
        assert [row["reason"] for row in site.json("show")["changes"][1:]] == ["unobserved", "system", "permission"]
        assert (site.workspace / "private").read_text() == "kept"
    finally:
        site.close()


@pytest.mark.usefixtures("as_root")
def test_broker_and_agent_under_two_uids(open_folder, from_wheel):
    sites = {}
    for uid in (BROKER, AGENT, STRANGER):
        (open_folder / str(uid)).mkdir()
        sites[uid] = site = Site(open_folder / str(uid), from_wheel, uid)
        site.workspace = sites[BROKER].workspace
        site.env["OBSERVER_SOCKET"] = str(sites[BROKER].out / "socket")
    operator, agent, stranger = sites.values()
    plant_repository(operator)
    for uid, site in sites.items():
        chown(site.out, uid)
    broker = operator.start("broker", "serve", "--guard", f"{operator.workspace}={AGENT}")
    try:
        assert b"broker_started" in broker.stderr.readline()
        report = do_the_main_job(agent)
        assert (report["custody"], report["authority"]["principal"]) == ("separate", AGENT)
        assert report["confinement"]["namespaces"] == ["user", "pid", "mnt", "net"]
        assert {row["peer"]["uid"] for row in agent.json("show")["changes"]} == {AGENT}
        assert (operator.workspace / "lib/os.py").stat().st_uid == BROKER
        assert agent.host(f"cat {operator.home}/key.pem || touch new || kill {broker.pid} || echo none") == "none\n"
        agent.agent("echo through the view > lib/viewed; cat lib/os.py")
        assert (agent.verify()["blocks"], agent.rows()) == ([], [("accepted", "write", "lib/viewed")])
        agent("broker", "stop", status=1)
        agent("open", "-C", operator.out / "home", status=1)
        for command in (["open"], ["log"], ["cat", "0" * 64]):
            assert "may not" in stranger(*command, status=1).stderr
        assert "no interval" in stranger("show", report["interval"], status=2).stderr
    finally:
        broker.terminate()
        broker.communicate()
