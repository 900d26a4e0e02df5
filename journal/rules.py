"""An authority applied to a request. The broker enforces these rules, and the verifier checks that it did."""

import re
from collections.abc import Sequence
from functools import lru_cache
from hashlib import sha256

from journal.authority import Authority, Policy
from journal.entries import Change, Entry
from journal.errors import Denied, WrongCall
from journal.intervals import Commitment
from journal.ops import ALL_OPERATIONS
from journal.paths import ancestors, below, path_fault, split, unspell

_PACKAGES = re.compile(r"(\A|/)(node_modules|site-packages)/")
_GIT_NAMES = re.compile(r"\.git(/|\Z)|(\A|/)(hooks(/|\Z)|(config|commondir)\Z)")
_REMEMBERED = 1024


class Globs:
    """Patterns as `.gitignore` spells them, without comments and negation. One that matches a folder covers it all."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self._compiled = [(pattern, self._compile(pattern)) for pattern in patterns]
        self._any = re.compile("|".join(regex.pattern for _, regex in self._compiled) or "(?!)", re.DOTALL)
        self._match = lru_cache(maxsize=1024)(self._search)

    @staticmethod
    @lru_cache(maxsize=4096)
    def _compile(pattern: str) -> re.Pattern[str]:
        # It takes longer to load than most commands take to run, and most have no pattern.
        from pathspec.patterns.gitignore.basic import GitIgnoreBasicPattern

        # A final slash would let a link or a file take the folder's name.
        try:
            regex, positive = GitIgnoreBasicPattern.pattern_to_regex(pattern.rstrip("/"))
            # A newline in a name is a character like any other.
            compiled = regex and re.compile(re.sub(r"\$(\)?)\Z", r"\\Z\1", regex), re.DOTALL)
        except (ValueError, re.error) as error:
            raise WrongCall(f"'{pattern}' is not a valid pattern: {error}") from None
        if not compiled or not positive or {".", ".."} & set(pattern.split("/")):
            raise WrongCall(
                f"the pattern '{pattern}' can match no path: write it as in .gitignore, "
                "with no '.' or '..' part, and with a backslash before a leading '!' or '#'"
            )
        return compiled

    def match(self, path: str) -> str | None:
        """The first pattern that covers `path`."""
        return self._match(path) if path and self._compiled else None

    def _search(self, path: str) -> str | None:
        if self._any.search(path):
            return next(pattern for pattern, regex in self._compiled if regex.search(path))
        return self.match(split(path)[0])


class _Leads:
    """The folders on the way to what some patterns name."""

    def __init__(self, patterns: Sequence[str]) -> None:
        leads = (lead for pattern in patterns for lead in ancestors(pattern.rstrip("/")) if lead.strip("*/"))
        self._each = [Globs([lead if "/" in lead else f"/{lead}"]) for lead in dict.fromkeys(leads)]

    def match(self, path: str) -> bool:
        return any(lead.match(path) and not lead.match(split(path)[0]) for lead in self._each)


def is_anchored(pattern: str) -> bool:
    """As in .gitignore, only a pattern with a slash starts at the top."""
    return "/" in pattern.rstrip("/")


def literal(path: str) -> str:
    """The pattern for just this path of the workspace."""
    return "/" + re.sub(r"([][*?\\ ])", r"\\\1", path)


def protected(path: str) -> Denied:
    return Denied(
        "protected", f"'{path}' is run or obeyed on the host, so it is protected; --allow '/{path}' lifts that"
    )


def check_mode(path: str, mode: int, *, folder: bool) -> int:
    if mode & (0o4000 if folder else 0o6000):
        raise Denied("mode", f"'{path}' cannot get mode {mode:o}: the broker sets no set-id bits")
    return mode


def check_policy(policy: Policy) -> None:
    for scope in policy.scope:
        if fault := path_fault(scope):
            raise WrongCall(f"'{scope}' cannot be a scope: {fault}")
    Globs(policy.deny + policy.allow + policy.hide + policy.protect + policy.derived)


class Rules:
    """`prefix` is where the authority's workspace lies in the chain's tree."""

    def __init__(self, authority: Authority, prefix: str) -> None:
        self.policy = policy = authority.policy
        check_policy(policy)
        self._expires = authority.expires
        self._prefix = prefix
        self._operations = ALL_OPERATIONS if policy.operations is None else policy.operations
        self._deny = Globs(policy.deny)
        self.allow = Globs(policy.allow)
        self.hide = Globs(policy.hide)
        self._committed = {(version.path, version.sha256, version.link) for version in policy.committed}
        self.committed_paths = {version.path for version in policy.committed}
        self._protect_exactly = Globs([pattern for pattern in policy.protect if pattern.startswith("/")])
        self._protect = Globs(policy.protect)
        self._protected_leads, self._denied_leads = _Leads(policy.protect), _Leads(policy.deny + policy.hide)
        self._limits_amounts = (policy.max_file_bytes, policy.max_bytes, policy.max_changes) != (None, None, None)
        # The view, the plan and the record each ask about one path.
        self.check_path = lru_cache(maxsize=_REMEMBERED)(self._check_path)
        self.is_protected = lru_cache(maxsize=_REMEMBERED)(self._is_protected)
        # `--allow '*.json'` is no consent to `.mcp.json`: only a pattern that names what is protected lifts that.
        self.lifted = Globs([pattern for pattern in policy.allow if self._names_protection(pattern.strip("/"))])

    def _names_protection(self, pattern: str) -> bool:
        return bool(self._protect.match(pattern) or self._protected_leads.match(pattern) or _GIT_NAMES.search(pattern))

    def check_time(self, time: str) -> None:
        if self._expires and time >= self._expires:
            raise Denied("expired", f"the interval's authority expired at {self._expires}")

    def check_operation(self, op: str) -> None:
        if op not in self._operations:
            raise Denied("operation", f"the interval may not {op}; it may: {', '.join(self._operations) or 'nothing'}")

    def _check_path(self, chain_path: str) -> None:
        path = below(self._prefix, chain_path)
        if not path:
            raise Denied("scope", f"'{chain_path}' is outside the workspace")
        if self.hide.match(path):
            raise Denied("hidden", f"'{path}' is hidden from this interval")
        scope = self.policy.scope
        if scope and all(below(folder, path) is None for folder in scope):
            raise Denied("scope", f"'{path}' is outside the scope ({', '.join(scope)})")
        if (pattern := self._deny.match(path)) and not self.allow.match(path):
            raise Denied("deny-pattern", f"'{path}' matches the deny pattern '{pattern}'; --allow can lift that")

    def _is_protected(self, path: str) -> bool:
        """`path` is the workspace's own. Installed packages are spared: nobody opens a terminal or an editor there."""
        protect = self._protect_exactly if _PACKAGES.search(path) else self._protect
        return bool(protect.match(path)) and not self.lifted.match(path)

    def guards_link(self, path: str) -> bool:
        """A link there would let another path stand in for a denied or a protected one."""
        if self._denied_leads.match(path) and not self.allow.match(path):
            return True
        return self._protected_leads.match(path) and not _PACKAGES.search(path) and not self.lifted.match(path)

    def check_protected(self, chain_path: str, before: Entry | None, after: Entry | None) -> None:
        path = (below(self._prefix, chain_path) or "") if self._prefix else chain_path
        is_link = after is not None and after.type == "link"
        if self.is_protected(path):
            if after is None or after.type == "folder":
                permitted = before is None or before.type == "folder" or path in self.committed_paths
            else:
                digest = sha256(unspell(after.target)).hexdigest() if is_link else after.sha256
                permitted = (path, digest, is_link) in self._committed
            if not permitted:
                raise protected(path)
        elif is_link and self.guards_link(path):
            raise Denied("protected", f"'{path}' cannot be a link, since a path below it is denied or protected")

    def check_size(self, size: int, total: int) -> None:
        """`size` is one file's, and `total` the interval's with it."""
        policy = self.policy
        if policy.max_file_bytes is not None and size > policy.max_file_bytes:
            raise Denied("quota", f"{size} bytes are over the limit of {policy.max_file_bytes} for one file")
        if policy.max_bytes is not None and total > policy.max_bytes:
            raise Denied("quota", f"{total} bytes in all are over the interval's limit of {policy.max_bytes}")

    def check_change(self, change: Change, changes_before: int, bytes_before: int) -> None:
        self.check_operation(change.op)
        self.check_path(change.path)
        if change.to:
            self.check_path(change.to)
            self.check_protected(change.path, change.after, None)
        if change.op != "touch":
            self.check_protected(change.to or change.path, change.before, change.after)
        if self._limits_amounts:
            self.check_size(change.written, bytes_before + change.written)
            self.check_count(changes_before + 1)

    def check_count(self, changes: int) -> None:
        limit = self.policy.max_changes
        if limit is not None and changes > limit:
            raise Denied("quota", f"the interval may make at most {limit} changes")


@lru_cache(maxsize=256)
def rules_of(commitment: Commitment) -> Rules:
    return Rules(commitment.authority, commitment.prefix)
