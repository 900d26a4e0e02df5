"""Where the given runs' workspaces lie. The policy's paths and git's both start at one top, which is decided here."""

import os
from collections.abc import Sequence
from posixpath import normpath

from journal.errors import WrongCall
from journal.intervals import Commitment
from journal.paths import below, join, path_fault, spell
from journal.verify import Verified


class Layout:
    """`subfolder` is where the outermost workspace lies in the repository."""

    def __init__(self, runs: Sequence[Verified], subfolder: str = "") -> None:
        self._firsts = [run.commitment for run in runs]
        self._subfolder = "" if (normal := normpath(subfolder)) == "." else spell(os.fsencode(normal))
        if self._subfolder and (fault := path_fault(self._subfolder)):
            raise WrongCall(f"'{subfolder}' is no folder of the repository: {fault}")

    def folder_of(self, commitment: Commitment) -> str | None:
        """Its workspace, seen from the top. None for one that lies in no run's first workspace."""
        tops = (first.prefix for first in self._firsts if first.chain.id == commitment.chain.id)
        inside = [path for top in tops if (path := below(top, commitment.prefix)) is not None]
        return join(self._subfolder, max(inside, key=len)) if inside else None


def placed(folder: str, commitment: Commitment, chain_path: str) -> str | None:
    """A record's path, where its workspace lies at `folder`. None unless it is inside that workspace."""
    path = below(commitment.prefix, chain_path)
    return join(folder, path) if path else None
