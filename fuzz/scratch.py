"""A keeper and a worker on tmpfs, for one input."""

import tempfile
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from unittest.mock import patch

from broker.keeper import home
from tests.support.rig import Rig

_build_digest = cache(home.build_digest)


@contextmanager
def scratch_folder():
    with tempfile.TemporaryDirectory(prefix="observer-fuzz-", dir="/dev/shm") as folder:
        yield Path(folder)


@contextmanager
def scratch_rig():
    with scratch_folder() as folder, patch.object(home, "build_digest", _build_digest), closing(Rig(folder)) as rig:
        (rig.tree / "d").mkdir()
        (rig.tree / "a").write_bytes(b"planted")
        yield rig
