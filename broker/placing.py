"""Where in the chain's tree a request's path lies, if it may be changed at all. The view and the keeper both ask."""

from broker.seam import ASIDE_PREFIX
from journal.errors import Denied
from journal.paths import join, path_fault
from journal.rules import Rules


def locate(rules: Rules, prefix: str, path: str) -> str:
    located = join(prefix, path)
    if fault := path_fault(path) or (prefix and path_fault(located)):
        raise Denied("path", f"'{path[:200]}' is no path in the workspace: {fault}")
    if located.startswith(ASIDE_PREFIX):
        raise Denied("path", f"names that begin with '{ASIDE_PREFIX}' are the broker's own")
    rules.check_path(located)
    return located
