"""Whole commands, from their start to their exit."""

import subprocess
from functools import partial
from itertools import count
from pathlib import Path

from benchmarks import peers
from benchmarks.harness import PYTHON, fresh_broker, interleaved, observer, row, seconds, spread, table
from benchmarks.targets import judge
from benchmarks.writes import write_in_an_interval

_HOOK_CALL = b'{"hook_event_name": "PostToolUse", "tool_name": "Bash", "tool_input": {"command": "ls"}}'
_STARTS, _VERIFIED_WRITES = 31, 100_000


def starts(scratch: Path, small: Path) -> None:
    bare = partial(subprocess.run, [PYTHON, "-c", "pass"], check=True, capture_output=True)
    with fresh_broker(scratch):
        observer("open", cwd=small)
        for *arguments, stdin in (("write", "bench/note", b"a line"), ("hook", _HOOK_CALL), ("--help", b"")):
            ours, theirs = interleaved(_STARTS, partial(observer, *arguments, cwd=small, stdin=stdin), bare)
            judge(f"`observer {arguments[0]}`", ours, "Bare Python's start", theirs, 5)
        # The hook would be just as silent had it failed.
        assert len(observer("note", "--list", cwd=small).splitlines()) == _STARTS


def verifying(scratch: Path, small: Path) -> None:
    bundle, trust, run = scratch / "bundle", scratch / "trust.json", partial(observer, cwd=small)
    with fresh_broker(scratch):
        trust.write_bytes(run("trust"))
        write_in_an_interval(small, _VERIFIED_WRITES)
        run("export", "-o", bundle)
    (empty := scratch / "peer-empty").mkdir()
    # Each of its writes reads its whole history, so it cannot be given as many.
    with peers.evidence_observer(scratch, empty, 300) as verify:
        rounds = [(seconds(partial(run, "verify", bundle, "--trust", trust)), verify()) for _ in range(5)]
    ours, theirs = [taken / _VERIFIED_WRITES for taken, _ in rounds], [taken for _, taken in rounds]
    judge("`verify` of 100,000 writes, for each", ours, "agent-evidence-observer", theirs, 1 / 3, "µs")


def statements(scratch: Path, small: Path) -> None:
    table("Writes in the interval", "Format", "`export`, s", "`verify`, s", "File, MB")
    file, trust, run = scratch / "statements", scratch / "trust.json", partial(observer, cwd=small)
    for writes in (10_000, 100_000):
        with fresh_broker(scratch):
            trust.write_bytes(run("trust"))
            write_in_an_interval(small, writes)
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
            write_in_an_interval(small, writes)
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
