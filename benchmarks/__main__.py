"""`python -m benchmarks [PART...]` prints the tables of docs/performance.md."""

import argparse
import sys
import tempfile
from functools import cache
from pathlib import Path

from benchmarks import (
    commands,
    filesystems,
    gate,
    graph,
    harness,
    mcp,
    memory,
    notes,
    receipts,
    review,
    runs,
    system,
    targets,
    together,
    wide,
    witnessing,
    writes,
)


def main() -> None:
    for_the_targets = {
        "writes": lambda: writes.four_kib(scratch, small(), large()),
        "large-files": lambda: writes.large_files(scratch),
        "filesystems": lambda: filesystems.filesystems(scratch, small()),
        "loop": lambda: runs.working_loop(scratch, small()),
        "runs": lambda: runs.idle_runs(scratch, small(), large()),
        "verify": lambda: commands.verifying(scratch, small()),
        "starts": lambda: commands.starts(scratch, small()),
        "memory": lambda: memory.memory(scratch, small(), large()),
        "system": lambda: system.system_broker(scratch, small(), large()),
    }
    parts = for_the_targets | {
        "together": lambda: together.together(scratch),
        "gate": lambda: gate.git_differences(scratch),
        "review": lambda: review.long_histories(scratch),
        "growth": lambda: review.growth(scratch, large()),
        "wide": lambda: wide.wide(scratch),
        "log": lambda: witnessing.long_logs(scratch),
        "evidence": lambda: commands.evidence(scratch, small()),
        "graph": lambda: graph.graphs(scratch),
        "receipts": lambda: receipts.receipts(scratch),
        "notes": lambda: notes.notes(scratch),
        "mcp": lambda: mcp.tools(scratch),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"out of {', '.join(parts)} (default: up to system)")
    parser.add_argument("--scratch", default="/var/tmp", help="a folder on the disk to measure, with 25 GB free")
    parser.add_argument("--python", default=sys.executable, help="what Observer and the peers run on")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"no such part: {', '.join(unknown)}")
    harness.install(arguments.python)
    with tempfile.TemporaryDirectory(prefix="observer-bench-", dir=arguments.scratch) as folder:
        scratch = Path(folder).resolve()
        small = cache(lambda: harness.small_tree(scratch / "small"))
        large = cache(lambda: harness.large_tree(scratch / "large"))
        try:
            for part in arguments.parts or for_the_targets:
                parts[part]()
        finally:
            targets.print_all()


if __name__ == "__main__":
    main()
