"""SIGKILL for `observer admit` while two processes admit the same bundles to one store."""

import json
import sqlite3
import subprocess
import sys
import time
from collections import Counter
from contextlib import closing, suppress
from random import Random

from journal.canonical import encode
from tests.faults.kills import scratch_site
from tests.faults.oracle import require
from tests.support.rig import Rig

_BUNDLES = 20
# The command's own entry point, many times in one process: else nearly every kill would strike Python's start.
_ADMIT_ALL = """
import sys
from observer.cli.main import main
for bundle in sys.argv[2:]:
    main(["admit", bundle, "--store", sys.argv[1], "--policy", "policy.toml", "--json"])
"""


def kill_admit(seed, times):
    random, tried = Random(seed), Counter()
    with scratch_site() as site:
        bundles = _prepare(site)
        for number in range(times):
            site("admit", "--init", "--store", (store := f"{number}.db"), "--trust", "trust.json", cwd=site.out)
            command = [sys.executable, "-c", _ADMIT_ALL, store]
            options = {"cwd": site.out, "env": site.env, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
            victim, rival = (subprocess.Popen(command + bundles[::way], bufsize=0, **options) for way in (1, -1))
            said = victim.stdout.readline()
            time.sleep(random.uniform(0, 0.015))
            victim.kill()
            said += victim.communicate()[0]
            reported = Counter(_admitted(said) + _admitted(rival.communicate()[0]))
            require(max(reported.values()) == 1, "admitted twice", reported)
            with closing(sqlite3.connect(site.out / store)) as db:
                held = [interval for (interval,) in db.execute("SELECT interval FROM admissions")]
                require(db.execute("PRAGMA integrity_check").fetchone() == ("ok",), "store damaged")
            # The victim may have made one admission that it could not report.
            require(len(held) == _BUNDLES <= len(reported) + 1 and set(reported) <= set(held), "admission lost", held)
            tried["kills of admit"] += victim.returncode < 0
    return tried


def _prepare(site):
    (site.out / "policy.toml").write_text("accept_unconfined = true")
    with closing(Rig(site.out)) as rig:
        (site.out / "trust.json").write_bytes(encode(rig.home.log.trust()))
        for number in range(_BUNDLES):
            rig.open().seal()
            (site.out / f"bundle-{number}").write_bytes(b"".join(rig.bundle()))
    return [f"bundle-{number}" for number in range(_BUNDLES)]


def _admitted(output):
    """From JSON documents, of which the last may be cut off."""
    text, found = output.decode(), []
    with suppress(ValueError):
        while text := text.lstrip():
            document, end = json.JSONDecoder().raw_decode(text)
            found += [document["interval"]] if document.get("verdict") == "admitted" else []
            text = text[end:]
    return found
