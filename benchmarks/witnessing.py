"""Bundles, proofs and audits as the log grows to a million leaves."""

import json
import shutil
import subprocess
from functools import partial
from pathlib import Path

from benchmarks.harness import OBSERVER, fresh_broker, observer, row, seconds, table
from tests.support.logs import lengthen


def long_logs(scratch: Path) -> None:
    (workspace := scratch / "logged").mkdir()
    run, bundle, trust = partial(observer, cwd=workspace), scratch / "bundle", scratch / "trust.json"
    table(
        "Leaves",
        "Bundle, bytes",
        "Proof file, bytes",
        "`export`, s",
        "`verify --proof DIR`, s",
        "First `publish`, s",
        "`audit`, s",
    )
    for leaves in (1000, 100_000, 1_000_000):
        with fresh_broker(scratch):
            run("run", "--", "true")
            trust.write_bytes(run("trust"))
            run("broker", "stop")
            lengthen(scratch / "state", leaves // 2)
            run("run", "--", "true")
            size = json.loads(run("trust"))["head"]["size"]
            proof = run("proof", "2", str(size // 3))
            exported = seconds(partial(run, "export", "-o", bundle))
            published = seconds(partial(run, "publish", scratch / "log"))
            verified = seconds(partial(run, "verify", bundle, "--trust", trust, "--proof", scratch / "log"))
            audit = [OBSERVER, "audit", scratch / "log", "--trust", trust, "--since", str(size)]
            audited = seconds(partial(subprocess.run, audit, capture_output=True, check=True))
            times = (f"{each:.2f}" for each in (exported, verified, published, audited))
            row(f"{leaves:,}", f"{bundle.stat().st_size:,}", f"{len(proof):,}", *times)
        shutil.rmtree(scratch / "log")
