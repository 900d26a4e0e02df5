"""Observer itself, as a sandbox gets it."""

import os
import shlex
import sys
from collections.abc import Iterator
from importlib.util import find_spec

from isolation import toolchains

TOOLS = "/run/observer/bin"
_OUR_PACKAGES = ("observer", "broker", "isolation", "journal")
# Each stands for the folder of libraries that it lies in. The last is there only with the extra `mcp`.
_LIBRARIES = ("msgspec", "trio", "mcp_types")


def tools() -> dict[str, str]:
    python = shlex.quote(sys.executable)
    if search_path := os.environ.get("PYTHONPATH"):
        python = f"env PYTHONPATH={shlex.quote(search_path)} {python}"
    return {
        f"{TOOLS}/observer": f'#!/bin/sh\nexec {python} -P -m observer "$@"\n',
        f"{TOOLS}/observer-python": f'#!/bin/sh\nexec {python} "$@"\n',
    }


def own_code(home: str) -> Iterator[str]:
    """Observer's installation. Never a whole prefix, which could be somebody's HOME."""
    yield from toolchains.installation_of(sys.executable, home)
    yield os.path.realpath(sys.executable)
    for prefix in {sys.prefix, sys.base_prefix}:
        yield from toolchains.prefix_parts(prefix)
    for package in (*_OUR_PACKAGES, *_LIBRARIES):
        if (spec := find_spec(package)) and spec.origin:
            folder = os.path.dirname(spec.origin)
            # Ours may lie in a checkout. A library lies beside those that it needs.
            yield folder if package in _OUR_PACKAGES else os.path.dirname(folder)


def is_in_a_run() -> bool:
    """It does not depend on the environment, which a harness may clear for the programs that it starts."""
    return os.path.exists(f"{TOOLS}/observer")
