"""Which paths and modes a request may name at all. The view and the keeper both ask."""

from broker.seam import ASIDE_PREFIX
from journal.errors import Denied
from journal.intervals import Commitment
from journal.paths import join, path_fault
from journal.rules import Rules, check_mode


def locate(rules: Rules, prefix: str, path: str) -> str:
    located = join(prefix, path)
    if fault := path_fault(path) or (prefix and path_fault(located)):
        raise Denied("path", f"'{path[:200]}' is no path in the workspace: {fault}")
    if located.startswith(ASIDE_PREFIX):
        raise Denied("path", f"names that begin with '{ASIDE_PREFIX}' are the broker's own")
    rules.check_path(located)
    return located


def permit_mode(commitment: Commitment, path: str, mode: int, *, folder: bool) -> int:
    if mode & 0o002 and commitment.ownership == "guarded":
        raise Denied("mode", f"'{path}' cannot get mode {mode:o}: in a guarded workspace, others may not write")
    return check_mode(path, mode, folder=folder)
