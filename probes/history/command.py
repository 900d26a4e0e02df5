"""`observer probe history`."""

import shutil
from collections import Counter
from pathlib import Path

from observer.cli import output
from observer.cli.exits import REFUSED, YES
from probes.history.experiments import measure, trials
from probes.history.stage import Stage


def run(folder: Path, *, as_json: bool) -> int:
    with Stage(folder) as stage:
        overhead = measure(stage.set_up())
        made = list(trials(stage))
    is_passed = all(trial.outcome == trial.expected for trial in made)
    if is_passed:
        shutil.rmtree(folder)
    outcomes = Counter(trial.outcome for trial in made)
    counts = {"tried": len(made), **{name: outcomes[name] for name in ("accepted", "detected", "undecidable")}}
    verdict, kept = ("passed", None) if is_passed else ("failed", str(folder))
    (plain_ms, witnessed_ms), (plain_bytes, witnessed_bytes) = overhead.milliseconds, overhead.bundle_bytes
    output.report(
        as_json,
        {"verdict": verdict, **counts, "trials": made, "overhead": overhead, "kept": kept},
        f"{'experiment':<26}{'judged by':<31}outcome",
        *(
            f"{trial.name:<26}{trial.judge:<31}{trial.outcome}"
            + ("" if trial.outcome == trial.expected else f", and should be {trial.expected}: {trial.answer}")
            for trial in made
        ),
        "",
        f"{verdict}: {', '.join(f'{count} {name}' for name, count in counts.items())}",
        f"  time    {witnessed_ms} ms from open to export with a witness on loopback, {plain_ms} ms without",
        f"  bytes   {witnessed_bytes:,} in a bundle with its cosignatures, {plain_bytes:,} without",
        *([f"  kept    {kept}"] if kept else []),
    )
    return YES if is_passed else REFUSED
