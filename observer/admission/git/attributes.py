"""Which conversions between a blob and a working file a commit's attributes ask for, and what it ignores.

Git works that out in an empty scratch repository, which gets only that commit's .gitattributes and .gitignore files.
"""

import os
import tempfile
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Literal

from journal.paths import ancestors, is_gits_own, join, unspell
from observer.admission.git.objects import Commit
from observer.admission.git.process import Conversation, conversation

Conversion = Literal["line-ends", "lfs"]
_ASKED = ("filter", "text", "crlf", "eol")


class Attributes:
    def __init__(self, commit: Commit, autocrlf: bool, cleanup: ExitStack) -> None:
        self._commit, self._autocrlf, self._cleanup = commit, autocrlf, cleanup
        self._copied: set[str] = set()

    @cached_property
    def _scratch(self) -> Path:
        folder = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="observer-attributes-")))
        for name in ("objects", "refs"):
            (folder / ".git" / name).mkdir(parents=True)
        (folder / ".git/HEAD").write_text("ref: refs/heads/main\n")
        return folder

    @cached_property
    def _git(self) -> Conversation:
        return self._cleanup.enter_context(conversation(str(self._scratch), "check-attr", "--stdin", "-z", *_ASKED))

    @cached_property
    def _ignoring(self) -> Conversation:
        options = ("--no-index", "--stdin", "-z", "--verbose", "--non-matching")
        return self._cleanup.enter_context(conversation(str(self._scratch), "check-ignore", *options))

    def _copy_those_above(self, path: str, name: str) -> None:
        for source in {join(folder, name) for folder in ("", *ancestors(path))} - self._copied:
            self._copied.add(source)
            item = self._commit.at(source)
            if item and item.kind in ("file", "executable"):
                copy = self._scratch / os.fsdecode(unspell(source))
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(self._commit.objects.read(item.id))

    def ignores(self, path: str) -> bool:
        """Whether `git add -A` passes over a new file there."""
        # Git would take a folder of the scratch repository for what is asked about.
        if is_gits_own(path) or os.path.isdir(self._scratch / os.fsdecode(unspell(path))):
            return False
        self._copy_those_above(path, ".gitignore")
        self._ignoring.ask(b"./%s\0" % unspell(path))
        _source, _line, pattern, _path = (self._ignoring.field() for _ in range(4))
        return bool(pattern) and not pattern.startswith(b"!")

    def conversion(self, path: str) -> Conversion | None:
        if is_gits_own(path):
            return None
        self._copy_those_above(path, ".gitattributes")
        self._git.ask(b"./%s\0" % unspell(path))
        # Each answer is the path, the attribute and its value.
        driver, text, crlf, eol = [self._git.field() for _ in range(3 * len(_ASKED))][2::3]
        if driver == b"lfs":
            return "lfs"
        for value in (text, crlf):
            if value in (b"set", b"auto", b"input", b"unset"):
                return None if value == b"unset" else "line-ends"
        return "line-ends" if self._autocrlf or eol in (b"lf", b"crlf") else None
