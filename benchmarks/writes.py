"""Signed, durable writes by socket, beside unsigned durable ones."""

import io
import multiprocessing
import os
import shutil
import statistics
import subprocess
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain
from pathlib import Path

from benchmarks import peers
from benchmarks.harness import fresh_broker, interleaved, observer, seconds
from benchmarks.targets import judge, judge_amount
from observer import Client

ROUNDS = 7
# More than the broker makes between two snapshots, so that each round pays for one.
WRITES = 5000
NAMES = 100
CLIENTS = 16


def plain_replace(folder: Path, name: str, data: bytes) -> None:
    draft = f"{folder}/{name}.new"
    fd = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    os.write(fd, data)
    os.fsync(fd)
    os.close(fd)
    os.rename(draft, f"{folder}/{name}")
    fd = os.open(folder, os.O_RDONLY)
    os.fsync(fd)
    os.close(fd)


def many(write: Callable[[str, bytes], object], count: int = WRITES, tag: str = "") -> None:
    # No content comes twice, so the store saves nothing.
    for number in range(count):
        write(f"{tag}{number % NAMES}.bin", os.urandom(16) * 256)


def _one_client(workspace: Path, number: int, count: int) -> list[float]:
    """Returns the seconds of each write."""
    times = []
    with Client() as client:
        interval = client.resume(workspace)
        many(
            lambda name, data: times.append(seconds(partial(interval.write, f"bench/deep/{name}", data))),
            count,
            f"{number}-",
        )
    return times


def write_in_an_interval(workspace: Path, count: int) -> None:
    with Client() as client, client.open(workspace):
        _one_client(workspace, 0, count)


def _each(times: list[float]) -> list[float]:
    return [taken / WRITES for taken in times]


def four_kib(scratch: Path, small: Path, large: Path) -> None:
    (plain := scratch / "plain").mkdir()
    baseline, by_the_peer = partial(plain_replace, plain), []
    with peers.evidence_observer(scratch, shutil.copytree(small, scratch / "peer-tree"), 0) as peer_write:
        for label, tree, more in (("small", small, [lambda: by_the_peer.append(peer_write())]), ("large", large, [])):
            with fresh_broker(scratch), Client() as client, client.open(tree):
                works = partial(_one_client, tree, 0, WRITES), partial(many, baseline), *more
                ours, theirs, *_ = map(_each, interleaved(ROUNDS, *works))
            judge(f"A 4 KiB write, {label} tree", ours, "A plain durable replace", theirs, 1, "µs")
            if more:
                judge("The same", ours, "agent-evidence-observer", by_the_peer, 1 / 400)

    each, waits = WRITES // CLIENTS, []
    with (
        fresh_broker(scratch),
        multiprocessing.get_context("spawn").Pool(CLIENTS) as processes,
        ThreadPoolExecutor(CLIENTS) as threads,
        Client() as client,
        client.open(small),
    ):
        jobs = [(small, number, each) for number in range(CLIENTS)]
        processes.starmap(_one_client, jobs, 1)
        ours, *theirs = interleaved(
            ROUNDS,
            lambda: waits.extend(chain(*processes.starmap(_one_client, jobs, 1))),
            lambda: list(threads.map(lambda number: many(baseline, each, f"{number}-"), range(CLIENTS))),
            partial(many, baseline),
        )
    best = _each(min(theirs, key=statistics.median))
    judge(
        f"4 KiB writes by {CLIENTS} clients, for each",
        _each(ours),
        f"The better of 1 and {CLIENTS} threads",
        best,
        1 / 2,
        "µs",
    )
    judge_amount("Their 99th percentile", statistics.quantiles(waits, n=100)[-1] * 1000, 20, "ms")


def large_files(scratch: Path) -> None:
    workspace, source = scratch / "large-file", scratch / "source"
    workspace.mkdir()
    with source.open("wb") as file:
        for _ in range(1024):
            file.write(os.urandom(1 << 20))

    def by_socket() -> None:
        with Client() as client, client.open(workspace) as interval, io.FileIO(source) as file:
            interval.write("copy", file)

    by_view = partial(observer, "run", "--read", source, "--", "cp", source, "copy", cwd=workspace)
    script = f"cp {source} copy && sync && sha256sum copy >/dev/null"
    plainly = partial(subprocess.run, ["sh", "-c", script], cwd=workspace, check=True)

    def timed(work: Callable[[], object]) -> float:
        with fresh_broker(scratch):
            taken = seconds(work)
        (workspace / "copy").unlink()
        return taken

    *ours, theirs = map(
        list, zip(*([timed(work) for work in (by_socket, by_view, plainly)] for _ in range(3)), strict=True)
    )
    for way, times in zip(("socket", "view"), ours, strict=True):
        judge(f"A 1 GiB file by {way}", times, "`cp`, `sync`, `sha256sum`", theirs, 1, "s")
    source.unlink()
