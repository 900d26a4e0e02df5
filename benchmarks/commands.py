"""Whole commands, from their start to their exit."""

import subprocess
import sys
from functools import partial
from itertools import count
from pathlib import Path

from benchmarks.harness import fresh_broker, interleaved, observer, ratio, row, seconds, spread, table
from benchmarks.writes import many
from observer import Client


def starts(scratch: Path, small: Path, large: Path) -> None:
    table("Command", "Observer, ms", "Bare Python's start, ms", "Ratio")
    bare = partial(subprocess.run, [sys.executable, "-c", "pass"], check=True)

    def report(label: str, tree: Path, *arguments: str, rounds: int = 15) -> None:
        ours, theirs = interleaved(rounds, partial(observer, *arguments, cwd=tree), bare)
        row(label, spread(ours), spread(theirs), ratio(ours, theirs))

    with fresh_broker(scratch):
        report("`--help`", small, "--help")
        for name, tree in (("small", small), ("large", large)):
            report(f"`run -- true`, {name} tree, first", tree, "run", "--", "true", rounds=1)
            report(f"`run -- true`, {name} tree, later", tree, "run", "--", "true", rounds=7)
        observer("open", cwd=small)
        report("`write`", small, "write", "bench/empty")


def _write_many(tree: Path, writes: int) -> None:
    with Client() as client, client.open(tree) as interval:
        many(lambda name, data: interval.write(f"bench/deep/{name}", data), writes)


def statements(scratch: Path, small: Path) -> None:
    table("Writes in the interval", "Format", "`export`, s", "`verify`, s", "File, MB")
    file, trust, run = scratch / "statements", scratch / "trust.json", partial(observer, cwd=small)
    for writes in (10_000, 100_000):
        with fresh_broker(scratch):
            trust.write_bytes(run("trust"))
            _write_many(small, writes)
            for form in ("observed-effect", "audit-record"):
                export = partial(run, "export", "--format", form, "-o", file)
                times = interleaved(3, export, partial(run, "verify", file, "--trust", trust))
                row(f"{writes:,}", form, *(spread(each, 1) for each in times), round(file.stat().st_size / 1e6, 1))


def evidence(scratch: Path, small: Path) -> None:
    table("Writes in the interval", "`export`, s", "`verify`, s", "`admit`, s", "`show`, s", "`fsck`, s", "Bundle, MB")
    bundle, trust, policy, stores = scratch / "bundle", scratch / "trust.json", scratch / "policy.toml", count()
    policy.write_text("accept_unconfined = true")
    run = partial(observer, cwd=small)

    def admit() -> float:
        store = scratch / f"store{next(stores)}"
        run("admit", "--init", "--store", store, "--trust", trust)
        return seconds(partial(run, "admit", bundle, "--store", store, "--policy", policy))

    for writes in (10_000, 100_000):
        with fresh_broker(scratch):
            trust.write_bytes(run("trust"))
            _write_many(small, writes)
            exported, verified, shown, checked = interleaved(
                3,
                partial(run, "export", "-o", bundle),
                partial(run, "verify", bundle, "--trust", trust),
                partial(run, "show"),
                partial(run, "fsck"),
            )
            times = (exported, verified, [admit() for _ in range(3)], shown, checked)
            row(f"{writes:,}", *(spread(each, 1) for each in times), round(bundle.stat().st_size / 1e6, 1))
    statements(scratch, small)
