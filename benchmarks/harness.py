"""Trees, brokers and timing for the benchmarks."""

import os
import shutil
import statistics
import subprocess
import sys
import sysconfig
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

CHECKOUT = Path(__file__).parents[1]
# The development tools would slow each start: some libraries load them where they find them.
_INSTALLATION = Path(sys.prefix, "measured")
PYTHON = _INSTALLATION / "bin/python"
OBSERVER = str(_INSTALLATION / "bin/observer")
LINUX_SOURCE = Path("/usr/src/linux-source-6.1.tar.xz")


def install(python: str) -> None:
    """The checkout as it is now, as a user gets it."""
    # A sandbox does not inherit these, so a baseline that did would do other work.
    for name in [name for name in os.environ if name.startswith("PYTHON")]:
        del os.environ[name]
    subprocess.run([python, "-m", "venv", "--clear", "--without-pip", _INSTALLATION], check=True)
    add_to_installation(str(CHECKOUT))


def add_to_installation(requirement: str) -> None:
    pip = [sys.executable, "-m", "pip", "--python", PYTHON, "install"]
    subprocess.run([*pip, "-c", CHECKOUT / "constraints.txt", requirement], check=True, capture_output=True)


def observer(*arguments: str | Path, cwd: Path, stdin: bytes = b"") -> bytes:
    return subprocess.run([OBSERVER, *arguments], cwd=cwd, input=stdin, capture_output=True, check=True).stdout


def small_tree(folder: Path) -> Path:
    """The `.py` files of this Python's library."""
    library = Path(sysconfig.get_path("stdlib"))
    for source in library.rglob("*.py"):
        if "site-packages" not in source.parts:
            target = folder / source.relative_to(library)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, target)
    return folder


def make_repository(folder: Path, small: Path) -> Path:
    """With the small tree as `lib`, committed."""
    shutil.copytree(small, folder / "lib", ignore=shutil.ignore_patterns("bench*"))
    commit = "git init -q && git add . && git -c user.name=B -c user.email=b@example.invalid commit -qm all"
    subprocess.run(commit, shell=True, cwd=folder, check=True)
    return folder


def large_tree(folder: Path) -> Path:
    """Linux 6.1 with the small tree inside it: just over 80,000 files."""
    if not LINUX_SOURCE.exists():
        sys.exit(f"The large tree needs {LINUX_SOURCE}: install Debian's package linux-source-6.1")
    small_tree(folder / "python")
    subprocess.run(["tar", "-xf", LINUX_SOURCE, "-C", folder, "--strip-components=1"], check=True)
    return folder


@contextmanager
def fresh_broker(scratch: Path) -> Iterator[int]:
    """An embedded broker with no history. Gives its pid."""
    home = scratch / "state"
    os.environ.pop("OBSERVER_SOCKET", None)
    os.environ["OBSERVER_HOME"] = str(home)
    observer("trust", cwd=scratch)
    os.sync()
    try:
        yield int(observer("broker", "status", cwd=scratch).split()[1])
    finally:
        observer("broker", "stop", cwd=scratch)
        shutil.rmtree(home)


def megabytes(pid: int, field: str) -> float:
    (line,) = (line for line in Path(f"/proc/{pid}/status").read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) * 1024 / 1e6


def peak_megabytes(pid: int) -> float:
    return megabytes(pid, "VmHWM")


def cpu_seconds(pid: int) -> float:
    """Of all its threads, also those that have ended."""
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def interleaved(rounds: int, *works: Callable[[], object]) -> list[list[float]]:
    """The seconds of each round, for each piece of work. Taking turns spreads the machine's drift over all."""
    return [list(times) for times in zip(*([seconds(work) for work in works] for _ in range(rounds)), strict=True)]


def spread(times: list[float], scale: float = 1000) -> str:
    values = sorted(value * scale for value in times)
    low, middle, high = (
        f"{v:.3g}" if v < 999.5 else f"{v:,.0f}" for v in (values[0], statistics.median(values), values[-1])
    )
    return f"{middle} ({low}-{high})" if len(values) > 1 else middle


def ratio(ours: list[float], theirs: list[float]) -> str:
    return f"{statistics.median(ours) / statistics.median(theirs):.2f}"


def table(*heads: str) -> None:
    print()
    row(*heads)
    row(*["---"] * len(heads))


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)
