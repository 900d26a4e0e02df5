"""Signed, durable writes by socket, beside unsigned durable ones."""

import io
import multiprocessing
import os
import subprocess
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.harness import fresh_broker, interleaved, peak_megabytes, ratio, row, spread, table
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


def _one_client(workspace: Path, number: int, count: int) -> None:
    with Client() as client:
        interval = client.resume(workspace)
        many(lambda name, data: interval.write(f"bench/deep/{name}", data), count, f"{number}-")


def four_kib(scratch: Path, small: Path, large: Path) -> None:
    plain = scratch / "plain"
    plain.mkdir()
    baseline = partial(plain_replace, plain)
    table("4 KiB write", "Observer, µs", "Plain durable replace, µs", "Ratio", "Broker's peak, MB")
    for label, tree, history in (
        ("small tree", small, 0),
        ("large tree", large, 0),
        ("small tree after 100,000 records", small, 100_000),
    ):
        with fresh_broker(scratch) as pid, Client() as client, client.open(tree):
            _one_client(tree, 0, history)
            ours, theirs = interleaved(ROUNDS, partial(_one_client, tree, 0, WRITES), partial(many, baseline))
            row(
                label,
                *(spread(t, 1e6 / WRITES) for t in (ours, theirs)),
                ratio(ours, theirs),
                round(peak_megabytes(pid)),
            )

    each = WRITES // CLIENTS
    with (
        fresh_broker(scratch) as pid,
        multiprocessing.get_context("spawn").Pool(CLIENTS) as processes,
        ThreadPoolExecutor(CLIENTS) as threads,
        Client() as client,
        client.open(small),
    ):
        ours, theirs = interleaved(
            ROUNDS,
            lambda: processes.starmap(_one_client, [(small, number, each) for number in range(CLIENTS)], 1),
            lambda: list(threads.map(lambda number: many(baseline, each, f"{number}-"), range(CLIENTS))),
        )
        figures = (spread(times, 1e6 / each / CLIENTS) for times in (ours, theirs))
        row("small tree, 16 at once", *figures, ratio(ours, theirs), round(peak_megabytes(pid)))


def large_files(scratch: Path) -> None:
    table("One large file", "Observer, s", "`cp`, `sync`, `sha256sum`, s", "Ratio", "Broker's peak, MB")
    workspace, source = scratch / "large-file", scratch / "source"
    workspace.mkdir()
    for mebibytes in (200, 2048):
        with source.open("wb") as file:
            for _ in range(mebibytes):
                file.write(os.urandom(1 << 20))
        names = iter(range(100))

        def write(names=names) -> None:
            with Client() as client, client.open(workspace) as interval, io.FileIO(source, "r+") as file:
                os.pwrite(file.fileno(), os.urandom(16), 0)
                interval.write(f"{next(names)}", file)

        def copy(names=names) -> None:
            subprocess.run(
                ["sh", "-c", 'cp source "$0" && sync && sha256sum "$0" >/dev/null', f"copy{next(names)}"],
                cwd=scratch,
                check=True,
            )

        with fresh_broker(scratch) as pid:
            ours, theirs = interleaved(3, write, copy)
            row(f"{mebibytes} MiB", spread(ours, 1), spread(theirs, 1), ratio(ours, theirs), round(peak_megabytes(pid)))
        for path in (*workspace.iterdir(), *scratch.glob("copy*")):
            path.unlink()
    source.unlink()
