"""Work that nothing was tuned to, at a usual size and at ten times that, to show what grows faster than its job."""

import io
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import (
    OBSERVER,
    cpu_seconds,
    fresh_broker,
    observer,
    peak_megabytes,
    row,
    seconds,
    spread,
    table,
)
from benchmarks.review import fill_history
from benchmarks.writes import many, plain_replace, write_in_an_interval

_FILES_IN_A_PACKAGE = 100
_FORMATS = ("bundle", "observed-effect", "audit-record", "receipts", "monitor-coverage")
_APPEND = "for n in $(seq $0); do echo $n $$ a line of the length that logs tend to have >> log; done"
# Each line is a version, as it is when a slow program writes them.
_APPEND_SYNCED = """
import os, sys
for n in range(int(sys.argv[1])):
    with open("log", "a") as log:
        print(n, "x" * 2000, file=log, flush=True)
        os.fsync(log)
"""
_FILL_DATABASE = """
create table t (id integer primary key, n integer, filler blob);
with recursive r(id) as (values(1) union all select id + 1 from r where id < {rows})
insert into t select id, 0, randomblob(1000) from r
"""
_UPDATE_DATABASE = """
import sqlite3, sys
db = sqlite3.connect("db", isolation_level=None)
for n in range(20):
    db.execute("update t set n = n + 1 where id = ?", (n * 7919 % int(sys.argv[1]) + 1,))
"""
_CHURN = """
import os, sys
for n in range(int(sys.argv[1])):
    with open(f"{n}.tmp", "w") as file:
        file.write(str(n))
    with open(f"{n}.tmp") as file:
        file.read()
    os.unlink(f"{n}.tmp")
"""


class Cost(NamedTuple):
    work: str
    seconds: float
    # Of the broker and the command together. Unlike the time, it hardly depends on what else the machine does.
    cpu: float
    peak: float
    plain: float | None


class Stage:
    """A workspace with a broker of its own, and a plain folder beside it."""

    def __init__(self, folder: Path, broker: int) -> None:
        self.folder, self.tree, self.plain, self._broker = folder, folder / "tree", folder / "plain", broker

    def _cpu(self) -> float:
        return cpu_seconds(self._broker) + sum(os.times()[2:4])

    def measure(self, name: str, work: Callable[[], object], plain: Callable[[], object] | None = None) -> Cost:
        # Starts the peak again from what the broker holds now.
        Path(f"/proc/{self._broker}/clear_refs").write_text("5")
        before = self._cpu()
        taken = seconds(work)
        return Cost(name, taken, self._cpu() - before, peak_megabytes(self._broker), seconds(plain) if plain else None)

    def command(self, *arguments: str | Path, name: str = "") -> Cost:
        return self.measure(f"`{name or ' '.join(map(str, arguments))}`", partial(observer, *arguments, cwd=self.tree))

    def run(self, name: str, *agent: str | int, places: tuple[str, ...] = ("",), options: tuple[str, ...] = ()) -> Cost:
        """One agent for each of `places`, all at once."""

        def everywhere(top: Path, *launcher: str) -> None:
            def start(place: str) -> None:
                (top / place).mkdir(exist_ok=True)
                subprocess.run([*launcher, *map(str, agent)], cwd=top / place, stdout=subprocess.DEVNULL, check=True)

            with ThreadPoolExecutor(len(places)) as pool:
                list(pool.map(start, places))

        quiet = ("sh", "-c", 'said=$("$@" 2>&1) || { echo "$said" >&2; exit 1; }', "sh")
        ours = partial(everywhere, self.tree, *quiet, OBSERVER, "run", *options, "--")
        return self.measure(name, ours, partial(everywhere, self.plain, *quiet))


def _pack(path: Path, name: str) -> None:
    files = {f"lib/{n % 10}/{n}.js": f"exports.{name}_{n} = {n};\n" * 40 for n in range(_FILES_IN_A_PACKAGE - 1)}
    files["package.json"] = json.dumps({"name": name, "version": "1.0.0"})
    with tarfile.open(path, "w:gz", compresslevel=1) as archive:
        for inner, text in files.items():
            member = tarfile.TarInfo(f"package/{inner}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))


def _npm(stage: Stage, files: int) -> Iterator[Cost]:
    """And every command on the interval that it leaves."""
    names = [f"p{number}" for number in range(files // _FILES_IN_A_PACKAGE)]
    for name in names:
        _pack(stage.tree / f"{name}.tgz", name)
    (stage.tree / "package.json").write_text(json.dumps({"dependencies": {name: f"file:{name}.tgz" for name in names}}))
    shutil.copytree(stage.tree, stage.plain, dirs_exist_ok=True)
    trust, store, command = stage.folder / "trust.json", stage.folder / "store", stage.command
    trust.write_bytes(observer("trust", cwd=stage.tree))
    observer("admit", "--init", "--store", store, "--trust", trust, cwd=stage.tree)
    install = 'npm install --offline --no-audit --no-fund --cache "${c:=$(mktemp -d)}" && rm -r "$c"'
    yield stage.run("`npm install`", "sh", "-c", install, options=("--attest",))
    for form in _FORMATS:
        yield command("export", "--format", form, "-o", stage.folder / form, name=f"export --format {form}")
    yield command("verify", stage.folder / "bundle", "--trust", trust, name="verify")
    yield command("admit", stage.folder / "bundle", "--store", store, "--policy", os.devnull, name="admit")
    yield from map(command, ("graph", "show", "diff", "fsck"))
    yield command("dashboard", "--export", stage.folder / "page.html", name="dashboard --export")
    yield command("undo", "--yes", name="undo")
    yield command("gc", "--before", "0s", name="gc")


def _one_folder(stage: Stage, files: int) -> Iterator[Cost]:
    for name, script in {
        "create": "mkdir d; cd d; for n in $(seq $0); do echo $n > $n; done",
        "list": "ls -f d | wc -l",
        "stat": "ls -l d | wc -l",
        "rename each": """python3 -c 'import os; [os.rename(f"d/{n}", f"d/{n}.x") for n in os.listdir("d")]'""",
        "remove": "rm -r d",
    }.items():
        yield stage.run(f"one folder: {name}", "sh", "-c", script, files)


def _deep(stage: Stage, levels: int) -> Iterator[Cost]:
    script = "(for n in $(seq $0); do mkdir d; cd d; echo $n | tee a b c; done) >/dev/null; grep -rq x .; rm -r d"
    yield stage.run("a deep tree: make, read, remove", "sh", "-c", script, levels)


def _database(stage: Stage, megabytes: int) -> Iterator[Cost]:
    for top in (stage.tree, stage.plain):
        database = sqlite3.connect(top / "db")
        database.executescript(_FILL_DATABASE.format(rows=1000 * megabytes))
        database.close()
    observer("run", "--", "true", cwd=stage.tree)
    yield stage.run("SQLite, 20 commits", "python3", "-c", _UPDATE_DATABASE, 1000 * megabytes)
    yield stage.command("fsck")._replace(work="`fsck` after them")


def _logs(stage: Stage, lines: int) -> Iterator[Cost]:
    yield stage.run("a log, one run", "sh", "-c", _APPEND, lines)
    yield stage.command("blame", "log")
    yield stage.run("a log, two runs", "sh", "-c", _APPEND, lines // 2, places=("", ""))


def _synced_logs(stage: Stage, lines: int) -> Iterator[Cost]:
    yield stage.run("a synced log, two runs", "python3", "-c", _APPEND_SYNCED, lines // 2, places=("", ""))
    yield stage.command("fsck")._replace(work="`fsck` after that")


def _large_log(stage: Stage, megabytes: int) -> Iterator[Cost]:
    for top in (stage.tree, stage.plain):
        (top / "log").write_bytes(b"an earlier line\n" * (megabytes * 62_500))
    observer("run", "--", "sh", "-c", _APPEND, "1", cwd=stage.tree)
    yield stage.run("400 more lines, two runs", "python3", "-c", _APPEND_SYNCED, 200, places=("", ""))


def _churn(stage: Stage, files: int) -> Iterator[Cost]:
    yield stage.run("create, read, remove", "python3", "-c", _CHURN, files)


def _workspaces(stage: Stage, count: int) -> Iterator[Cost]:
    script = "for n in $(seq 100); do echo $n > $n; done"
    yield stage.run("workspaces at once", "sh", "-c", script, places=tuple(map(str, range(count))))

    def at_once(write: Callable[[Path], object], top: Path) -> None:
        with ThreadPoolExecutor(count) as pool:
            list(pool.map(write, (top / str(number) for number in range(count))))

    ours = partial(at_once, partial(write_in_an_interval, count=200), stage.tree)
    plain = partial(at_once, lambda folder: many(partial(plain_replace, folder), 200), stage.plain)
    yield stage.measure("the same by socket, 200 writes each", ours, plain)


def _history(stage: Stage, _records: int) -> Iterator[Cost]:
    observer("run", "--", "sh", "-c", "mkdir new; echo > new/file", cwd=stage.tree)
    yield stage.command("log", "new", name="log FOLDER")
    yield stage.command("gc", "--purge", "notes.txt", name="gc --purge PATH")
    yield stage.command("gc", "--before", "0s")._replace(work="`gc` of a long history")


_Work = Callable[[Stage, int], Iterator[Cost]]
WORKS: dict[str, tuple[_Work, int, str]] = {
    "npm": (_npm, 3000, "files"),
    "folder": (_one_folder, 10_000, "files"),
    "deep": (_deep, 12, "levels"),
    "database": (_database, 20, "MB"),
    "logs": (_logs, 2000, "lines"),
    "synced-logs": (_synced_logs, 200, "lines"),
    "large-log": (_large_log, 10, "MB"),
    "churn": (_churn, 2000, "files"),
    "workspaces": (_workspaces, 4, "runs"),
    "history": (_history, 5000, "records"),
}


def _costs(scratch: Path, work: _Work, size: int) -> list[Cost]:
    with tempfile.TemporaryDirectory(dir=scratch) as name:
        folder = Path(name)
        for inner in ("tree", "plain"):
            (folder / inner).mkdir()
        if work is _history:
            fill_history(folder / "state", folder / "tree", size // 100, 100)
        with fresh_broker(folder) as broker:
            return list(work(Stage(folder, broker), size))


def wide(scratch: Path, works: dict[str, tuple[_Work, int, str]] = WORKS) -> None:
    """Each work gets a fresh broker for each size. Where a cell has two figures, they are for the two sizes."""
    if "npm" in works and not shutil.which("npm"):
        sys.exit("This needs npm: install Debian's package npm")
    table("Work", "Usual size", "Usual, s", "Ten times, s", "CPU time grows", "Plain folder, s", "Broker's peak, MB")
    for work, size, unit in works.values():
        for usual, large in zip(_costs(scratch, work, size), _costs(scratch, work, 10 * size), strict=True):
            times = (spread([cost.seconds], 1) for cost in (usual, large))
            plain = ", ".join(spread([cost.plain], 1) for cost in (usual, large) if cost.plain)
            peaks = f"{usual.peak:.0f}, {large.peak:.0f}"
            row(usual.work, f"{size:,} {unit}", *times, f"{large.cpu / usual.cpu:.1f}", plain, peaks)
