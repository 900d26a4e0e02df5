"""What the view has answered and the keeper has yet to commit, and the early decision that lets it answer at once."""

import errno
import time
from collections.abc import Callable, Sequence
from functools import lru_cache

from broker import git_guard
from broker.placing import locate, permit_mode
from broker.protocol.operations import Chmod, Mkdir, Operation, Special, Write, paths_of
from broker.seam import DISPLACED, STALE, Content, Denial, Intent, Opened, Recorder
from broker.view.node import fault
from journal import clock
from journal.errors import Denied
from journal.intervals import Commitment
from journal.mandates import Standing, about_path, about_size, about_use, enforce
from journal.paths import can_hold_names, is_gits_own, join, path_fault
from journal.records import Peer
from journal.rules import protected, rules_of
from journal.storage.deltas import Delta

MAX_AGE_SECONDS = 0.05
_MAX_ITEMS = 500
_MAX_BYTES = 16 << 20
_ROOM_PER_QUESTION = 4 << 20
_MAX_READS_PER_RECORD = 1000
# This close to the authority's end, an answer could outlive it on its way to the keeper.
_EXPIRY_MARGIN_NS = 2_000_000_000
_ERRNOS = {
    "quota": errno.EDQUOT,
    "expectation": errno.EEXIST,
    "exists": errno.EEXIST,
    "missing": errno.ENOENT,
    "not-empty": errno.ENOTEMPTY,
    "is-a-folder": errno.EISDIR,
    "not-a-folder": errno.ENOTDIR,
    "mode": errno.EPERM,
    "path": errno.EINVAL,
    "conflict": errno.ESTALE,
    STALE: errno.ESTALE,
    "grant-cap": errno.EDQUOT,
    "system": errno.EIO,
    "no-room": errno.ENOSPC,
}


class Outbox:
    """The keeper decides everything again. Where only it can know the answer, the view waits for it."""

    def __init__(self, recorder: Recorder, commitment: Commitment) -> None:
        self.recorder, self._commitment = recorder, commitment
        self.rules = rules_of(commitment)
        self._prefix = commitment.prefix
        self._workspace = commitment.authority.workspace
        expires, policy = commitment.authority.expires, commitment.authority.policy
        self._expires_ns = clock.nanoseconds(expires) if expires else None
        self._grants = [mandate.signed.grant for mandate in commitment.authority.mandates]
        self.is_exact = any(grant.exact for grant in self._grants)
        # A version that the passing of time ends would use the grant up, or fail it.
        self.wants_whole_files = self.is_exact or any(grant.single_use for grant in self._grants)
        self._counts = policy.max_bytes is not None or policy.max_changes is not None or bool(self._grants)
        self.limits_size = self._counts or policy.max_file_bytes is not None
        self._items: list[Intent | Opened] = []
        self._bytes = 0
        self.due: float | None = None
        # Paths where the keeper may hold something else than the view believes.
        self.doubts: list[str] = []
        self.is_guarded = lru_cache(maxsize=64)(self._is_guarded)
        # How many promised versions the keeper has refused.
        self.lost = 0
        # What can be written before the keeper is asked again how much it would store.
        self.room = 0
        self.on_flushed: Callable[[], None] = lambda: None

    def _is_guarded(self, path: str) -> bool:
        """Whether a change there is permitted or not depending on its content."""
        rules = self.rules
        if rules.policy.guard_git and git_guard.role_of(f"{self._workspace}/{path}"):
            return not rules.lifted.match(path) or rules.is_protected(path)
        return rules.is_protected(path)

    def check(self, peer: Peer, operation: Operation, *, writes: bool = False) -> None:
        """Refuse at once what the keeper is sure to refuse. `writes` says that a file's bytes are to follow."""
        rules = self.rules
        try:
            if self._expires_ns:
                rules.check_time(clock.now())
            rules.check_operation(operation.op)
            for path in paths_of(operation):
                real = join(self._prefix, path)
                if path_fault(real) or (operation.op == "mkdir" and not can_hold_names(real)):
                    raise fault(errno.ENAMETOOLONG)
                locate(rules, self._prefix, path)
            if self._grants:
                self._check_grants(operation, self.recorder.standing())
            if writes:
                self._check_some_content_passes(operation.path)
        except Denied as denial:
            raise self.refuse(peer, operation, denial) from None
        if isinstance(operation, (Write, Special, Mkdir)) and operation.mode:
            self.check_mode(peer, operation, folder=isinstance(operation, Mkdir))

    def _check_grants(self, operation: Operation, standing: Standing, requests: int = 1) -> None:
        for grant in self._grants:
            enforce(grant, about_use(grant, standing.grants.get(grant.id), clock.now(), requests))
            for path in paths_of(operation):
                enforce(grant, about_path(grant, operation.op, join(self._prefix, path)))

    def check_mode(self, peer: Peer, operation: Chmod | Write | Special | Mkdir, *, folder: bool = False) -> None:
        try:
            permit_mode(self._commitment, operation.path, operation.mode or 0, folder=folder)
        except Denied as denial:
            raise self.refuse(peer, operation, denial) from None

    def guards_link(self, path: str) -> bool:
        in_git_folder = self.rules.policy.guard_git and is_gits_own(f"{self._workspace}/{path}")
        return in_git_folder or self.rules.guards_link(path)

    def _check_some_content_passes(self, path: str) -> None:
        rules = self.rules
        if self.is_guarded(path):
            if git_guard.role_of(f"{self._workspace}/{path}") == "hook":
                raise git_guard.hook_denial(path)
            if rules.is_protected(path) and path not in rules.committed_paths:
                raise protected(path)

    def check_quota(self, peer: Peer, operation: Operation, size: int, changes: int, written: int) -> None:
        """`changes` and `written` are what open files will add to the quotas, this one included."""
        standing = self.recorder.standing() if self._counts else Standing()
        try:
            self.rules.check_size(size, standing.bytes_written + written)
            self.rules.check_count(standing.changes + changes)
            self._check_grants(operation, standing, changes)
            for grant in self._grants:
                enforce(grant, about_size(grant, size, standing.grants[grant.id].bytes_written + written))
        except Denied as denial:
            raise self.refuse(peer, operation, denial) from None

    def has_room(self, size: int) -> bool:
        """`size` is all that open files will add to the store."""
        room = self.recorder.room() - self._bytes - size
        self.room = min(max(room // 2, 0), _ROOM_PER_QUESTION)
        return room >= 0

    def refuse(self, peer: Peer, operation: Operation, denial: Denied) -> OSError:
        self._add(Intent(peer, [operation], denial=Denial(denial.reason, str(denial))))
        return fault(_ERRNOS.get(denial.reason, errno.EACCES))

    def refuse_as_stale(self, peer: Peer, operation: Operation, basis: dict[str, str]) -> OSError:
        """Recorded at once, while the version in the way is still the latest. Without a `basis` it is known already."""
        if basis:
            self._add(Intent(peer, [operation], denial=Denial(STALE, "it was changed after it was read"), basis=basis))
            self.flush()
        return fault(errno.ESTALE)

    def send(
        self,
        peer: Peer,
        operations: list[Operation],
        contents: Sequence[Content] = (),
        *,
        wait: bool = False,
        promised: bool = False,
        sha256: str | None = None,
        basis: dict[str, str] | None = None,
    ) -> None:
        """Raises the denial as an errno if it has to wait for the keeper. `promised` changes can no longer fail so."""
        nearly_expired = self._expires_ns and time.time_ns() > self._expires_ns - _EXPIRY_MARGIN_NS
        # A descriptor stays the draft's, which may change once the next request comes.
        if wait or self._counts or nearly_expired or any(isinstance(content, int) for content in contents):
            self._items.append(Intent(peer, operations, list(contents), promised=promised, sha256=sha256, basis=basis))
            if denial := self.flush():
                raise fault(_ERRNOS.get(denial.reason, errno.EACCES))
            return
        for content in contents:
            self._bytes += content.written if isinstance(content, Delta) else len(content)  # type: ignore[arg-type]
        self._add(Intent(peer, operations, list(contents), promised=True, sha256=sha256, basis=basis))

    def store_displaced(self, peer: Peer, path: str, content: Content) -> None:
        denial = Denial(DISPLACED, f"somebody removed or replaced '{path}' while it was being written")
        self._add(Intent(peer, [Write(path)], [content], denial, promised=True))
        self.flush()

    def note_read(self, peer: Peer, path: str, sha256: str) -> None:
        last = self._items[-1] if self._items else None
        if isinstance(last, Opened) and last.peer == peer and len(last.files) < _MAX_READS_PER_RECORD:
            last.files.append((path, sha256))
        else:
            self._add(Opened(peer, [(path, sha256)]))

    def _add(self, item: Intent | Opened) -> None:
        self._items.append(item)
        if len(self._items) >= _MAX_ITEMS or self._bytes > _MAX_BYTES:
            self.due = 0
        elif self.due is None:
            self.due = time.monotonic() + MAX_AGE_SECONDS

    def flush(self) -> Denial | None:
        """Commit all that is waiting. Returns the denial of the last item."""
        items, self._items, self._bytes, self.due = self._items, [], 0, None
        if not items:
            return None
        denials = self.recorder.submit(items)
        for item, denial in zip(items, denials, strict=True):
            if denial and isinstance(item, Intent) and not item.denial:
                self.doubts += [path for operation in item.operations for path in paths_of(operation)]
                self.lost += item.promised and bool(item.contents)
        self.on_flushed()
        return denials[-1]
