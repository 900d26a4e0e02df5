"""`admit --git` as the difference grows."""

import subprocess
from functools import partial
from itertools import count
from pathlib import Path

from benchmarks.harness import fresh_broker, observer, row, seconds, spread, table

_GIT = "git -c user.name=Bench -c user.email=bench@example.invalid -c gc.auto=0"
_FILES_IN_A_FOLDER = 100


def git_differences(scratch: Path) -> None:
    table("Changed files", "`admit`, s", "`admit --git`, s", "`admit --git`, all with CRLF, s")
    for files in (1_000, 10_000):
        plain, converted = (_measure(scratch / f"gate-{files}-{len(end)}", files, end) for end in ("\n", "\r\n"))
        row(f"{files:,}", *(spread(times, 1) for times in (*plain, converted[1])))


def _measure(folder: Path, files: int, line_end: str) -> tuple[list[float], list[float]]:
    """An agent appends a line to each of so many files of 2 KB."""
    tree, stores = folder / "tree", count()
    for number in range(files):
        path = tree / str(number // _FILES_IN_A_FOLDER) / f"{number}.txt"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(f"line of {number:10}{line_end}".encode() * 100)
    (tree / ".gitattributes").write_text("* text=auto\n")
    (folder / "policy.toml").write_text("forbidden = ['*.pem']")
    shell = partial(subprocess.run, shell=True, cwd=tree, check=True, capture_output=True)
    run = partial(observer, cwd=tree)
    shell(f"git init -q && git add -A && {_GIT} commit -qm base")
    with fresh_broker(folder):
        (folder / "trust.json").write_bytes(run("trust"))
        script = 'for f in */*.txt; do printf "more$0" >> $f; done'
        run("run", "--bundle", "../bundle", "--", "sh", "-c", script, line_end)
    shell(f"{_GIT} commit -qam change && git gc -q")

    def admit(*options: str) -> float:
        store = f"../store{next(stores)}"
        run("admit", "--init", "--store", store, "--trust", "../trust.json")
        return seconds(partial(run, "admit", "../bundle", "--store", store, "--policy", "../policy.toml", *options))

    return [admit() for _ in range(3)], [admit("--git", "HEAD~..HEAD") for _ in range(3)]
