"""SIGKILL for a real broker while clients and an agent write at once."""

import shutil
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import closing, contextmanager, suppress
from itertools import count
from pathlib import Path
from random import Random

from broker.protocol.address import SOCKET_NAME
from broker.protocol.replies import BrokerStatus, Checked, Done
from broker.protocol.requests import Check, Pins, Status
from journal.log.heads import Trust
from journal.verify import verify
from observer import Client, ObserverError
from observer.client.calls import lines_of
from observer.client.core import Call
from tests.faults import writer
from tests.faults.oracle import require
from tests.support.reference import root_of
from tests.support.site import Site, kill, wait_for

_CLIENTS, _AGENTS = ("socket-1", "socket-2", "socket-3"), ("view-1", "view-2")


@contextmanager
def scratch_site():
    with tempfile.TemporaryDirectory(prefix="observer-kills-") as folder, closing(Site(Path(folder))) as site:
        yield site


def kill_broker(seed, times):
    """Each kill strikes the broker that recovered from the one before."""
    random, tried = Random(seed), Counter()
    with scratch_site() as site:
        site("trust")
        for _ in range(times):
            acknowledged = _kill_under_load(site, random)
            tried.update({"kills": 1, "acknowledged steps": sum(step + 1 for step in acknowledged.values())})
    return tried


def _client(site):
    return Client(str(site.home / SOCKET_NAME), start=False)


def _kill_under_load(site, random):
    for name in (*_CLIENTS, *_AGENTS):
        shutil.rmtree(site.workspace / name, ignore_errors=True)
        (site.workspace / name / writer.box_of(-1)).mkdir(parents=True)
        (site.workspace / name / writer.box_of(-1) / "kept").write_text(name)
    with _client(site) as client:
        pid, pins = client.perform(Call(Status(), BrokerStatus)).pid, client.perform(Call(Pins(), Trust))
        interval = client.open(site.workspace).id
    acknowledged = {}
    run = site.start("run", "--", sys.executable, "-IS", "-c", Path(writer.__file__).read_text(), *_AGENTS)
    threads = [threading.Thread(target=_listen, args=(run.stdout, acknowledged))]
    threads += [threading.Thread(target=_write, args=(site, interval, name, acknowledged)) for name in _CLIENTS]
    try:
        threads[0].start()
        wait_for(lambda: acknowledged or run.poll() is not None)
        require(acknowledged, "the agent did not start", run.poll() is not None and run.stderr.read())
        for thread in threads[1:]:
            thread.start()
        wait_for(lambda: len(acknowledged) == len(_CLIENTS) + len(_AGENTS))
        time.sleep(random.uniform(0, 0.15))
    finally:
        kill(pid)
        for thread in filter(threading.Thread.is_alive, threads):
            thread.join()
        run.communicate()
    require(run.returncode == 125, "the run did not fail", run.returncode)
    _check_after_restart(site, interval, pins, acknowledged)
    return acknowledged


def _listen(lines, acknowledged):
    for line in lines:
        name, step = line.decode().split()
        acknowledged[name] = int(step)


def _write(site, interval, name, acknowledged):
    with _client(site) as client, suppress(ObserverError):
        for step in count():
            batch = client.resume(site.workspace, interval).batch()
            batch.write(f"{name}/{writer.file_of(step)}", writer.version(step))
            if writer.box_of(step) != writer.box_of(step - 1):
                batch.rename(f"{name}/{writer.box_of(step - 1)}", f"{name}/{writer.box_of(step)}")
            batch.write(f"{name}/log", writer.log_up_to(step))
            batch.apply(id=f"{name}-{step}")
            acknowledged[name] = step


def _check_after_restart(site, interval, pins, acknowledged):
    # Also before any recovery, a file is one whole version.
    for path in site.workspace.glob("*/file-*"):
        require((data := path.read_bytes()) == writer.version(int(data[:7] or -1)), "torn file", path)
    site("trust")
    for name, step in acknowledged.items():
        _check_folder(site.workspace / name, step)
    with _client(site) as client:
        client.resume(site.workspace, interval).seal()
        for summary in client.log(site.workspace, limit=2):
            # A change without its record, or a record without its change, would be an outside change now.
            reasons = {gap.reason for gap in summary.gaps} - {"conflict", "journal-cut"}
            require((summary.status, reasons) == ("incomplete", {"crash"}), "wrong gaps", summary.gaps)
            pieces = []
            client.export(pieces.append, site.workspace, summary.id)
            verified = verify(b"".join(pieces).splitlines(), pins)
            require(verified.seal.after_root == root_of(site.workspace), "tree differs from its seal", summary.id)
        checked = []
        client.perform(Call(Check(), Done, sink=lines_of(Checked, checked.append)))
        require(len(checked) == 2 and not any(each.problems or each.differences for each in checked), "fsck", checked)


def _check_folder(folder, acknowledged):
    """The step that was under way may have happened too."""
    possible = (acknowledged, acknowledged + 1)
    for step in range(max(0, acknowledged - 2), acknowledged + 1):
        versions = [writer.version(each) for each in (step, step + 3) if each <= possible[-1]]
        require((folder / writer.file_of(step)).read_bytes() in versions, "write lost", folder, step)
    require((folder / "log").read_bytes() in map(writer.log_up_to, possible), "write lost", folder, "log")
    (box,) = folder.glob("box-*")
    require(box.name in map(writer.box_of, possible) and (box / "kept").read_text() == folder.name, "rename lost", box)
