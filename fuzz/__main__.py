"""`python -m fuzz TARGET [libFuzzer options]`. It needs atheris; the targets do not."""

import sys
from importlib import import_module
from pathlib import Path

import atheris

from fuzz import TARGETS

if len(sys.argv) < 2 or sys.argv[1] not in TARGETS:
    sys.exit(f"usage: python -m fuzz {{{','.join(TARGETS)}}} [-max_total_time=SECONDS]")
name = sys.argv[1]
with atheris.instrument_imports(include=["broker", "h11", "isolation", "journal"]):
    module = import_module(f"fuzz.{name}")

# The next run goes on from this corpus.
corpus = Path(__file__).with_name("corpus") / name
corpus.mkdir(parents=True, exist_ok=True)
for number, seed in enumerate(module.seeds()):
    (corpus / f"seed-{number}").write_bytes(seed)
finds = Path(__file__).with_name("finds")
atheris.Setup([sys.argv[0], str(corpus), f"-artifact_prefix={finds}/{name}-", *sys.argv[2:]], module.check)
atheris.Fuzz()
