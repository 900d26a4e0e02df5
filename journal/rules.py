"""An authority applied to a request. The broker enforces these rules, and the verifier checks that it did."""

import re
from collections.abc import Sequence

from pathspec.patterns.gitignore.basic import GitIgnoreBasicPattern

from journal.authority import ALL_OPERATIONS, Authority, Policy
from journal.entries import Change
from journal.errors import Denied, WrongCall
from journal.paths import ancestors, below, path_fault


class Globs:
    """Patterns as `.gitignore` spells them, without comments and negation. One that matches a folder covers it all."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self._compiled = [(pattern, self._compile(pattern)) for pattern in patterns]
        self._any = re.compile("|".join(regex.pattern for _, regex in self._compiled) or "(?!)", re.DOTALL)

    @staticmethod
    def _compile(pattern: str) -> re.Pattern[str]:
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
        for candidate in (path, *ancestors(path)) if self._compiled else ():
            if self._any.search(candidate):
                return next(pattern for pattern, regex in self._compiled if regex.search(candidate))
        return None


def check_policy(policy: Policy) -> None:
    for scope in policy.scope:
        if fault := path_fault(scope):
            raise WrongCall(f"'{scope}' cannot be a scope: {fault}")
    Globs(policy.deny + policy.allow)


class Rules:
    """`prefix` is where the authority's workspace lies in the chain's tree."""

    def __init__(self, authority: Authority, prefix: str) -> None:
        self.policy = policy = authority.policy
        check_policy(policy)
        self._expires = authority.expires
        self._prefix = prefix
        self._operations = ALL_OPERATIONS if policy.operations is None else policy.operations
        self._deny = Globs(policy.deny)
        self._allow = Globs(policy.allow)

    def check_time(self, time: str) -> None:
        if self._expires and time >= self._expires:
            raise Denied("expired", f"the interval's authority expired at {self._expires}")

    def check_operation(self, op: str) -> None:
        if op not in self._operations:
            raise Denied("operation", f"the interval may not {op}; it may: {', '.join(self._operations) or 'nothing'}")

    def check_path(self, chain_path: str) -> None:
        path = below(self._prefix, chain_path)
        if not path:
            raise Denied("scope", f"'{chain_path}' is outside the workspace")
        scope = self.policy.scope
        if scope and all(below(folder, path) is None for folder in scope):
            raise Denied("scope", f"'{path}' is outside the scope ({', '.join(scope)})")
        if (pattern := self._deny.match(path)) and not self._allow.match(path):
            raise Denied("deny-pattern", f"'{path}' matches the deny pattern '{pattern}'; --allow can lift that")

    def check_size(self, size: int, total: int) -> None:
        """`size` is one file's, and `total` the interval's with it."""
        policy = self.policy
        if policy.max_file_bytes is not None and size > policy.max_file_bytes:
            raise Denied("quota", f"{size} bytes are over the limit of {policy.max_file_bytes} for one file")
        if policy.max_bytes is not None and total > policy.max_bytes:
            raise Denied("quota", f"{total} bytes in all are over the interval's limit of {policy.max_bytes}")

    def check_change(self, change: Change, changes_before: int, bytes_before: int) -> None:
        self.check_operation(change.op)
        for path in change.paths:
            self.check_path(path)
        self.check_size(change.written, bytes_before + change.written)
        limit = self.policy.max_changes
        if limit is not None and changes_before >= limit:
            raise Denied("quota", f"the interval may make at most {limit} changes")
