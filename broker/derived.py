"""Files that are made from others. Two builds replace each other's all the time, and no update is lost by it."""

import re

from journal.authority import Authority
from journal.paths import is_gits_own
from journal.records import Peer
from journal.rules import Globs

_FOLDERS = "__pycache__ node_modules target build dist .gradle .next .tox .cache .*_cache CMakeFiles *.egg-info"
_FILES = "*.o *.a *.so *.so.* *.o.d *.gch *.pyc *.class *.tsbuildinfo .coverage .ninja_log .ninja_deps .eslintcache"
# What is in these does not matter, or is worked out again.
_LOCKS = "*.lock *.pid"
_USUAL = Globs([*(f"**/{folder}/**" for folder in _FOLDERS.split()), *_FILES.split(), *_LOCKS.split()])
_TOOLCHAINS = re.compile(
    r"/([\w.]+-)*(as|ar|ranlib|ld(\.\w+)?|cc1|cc1plus|clang|lld|mold|rustc|javac|strip)(-[\d.]+)?\Z"
)


class Derived:
    def __init__(self, authority: Authority) -> None:
        self._workspace = authority.workspace
        self._named = Globs(authority.policy.derived)

    def covers(self, path: str, writer: Peer) -> bool:
        # Git keeps its own folder right with lock files.
        return bool(
            is_gits_own(f"{self._workspace}/{path}")
            or _USUAL.match(path)
            or self._named.match(path)
            or _TOOLCHAINS.search(writer.executable or "")
        )
