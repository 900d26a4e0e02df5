"""Where the broker's key lies, and replacing it in a way that a crash at any point leaves usable."""

from pathlib import Path

from journal.errors import Refused
from journal.signatures import Signer
from journal.storage import durable
from journal.storage.keyfile import create_key, load_key
from journal.storage.logstore import LogStore

KEY_CREDENTIAL, NEXT_KEY_CREDENTIAL = "observer.key", "observer.next-key"


class KeyFiles:
    """In the state folder, unless systemd's `credentials` hold a key."""

    def __init__(self, state: Path, credentials: Path | None) -> None:
        self._are_given = bool(credentials and (credentials / KEY_CREDENTIAL).exists())
        self._current, self._next = state / "key.pem", state / "next-key.pem"
        if credentials and self._are_given:
            self._current, self._next = credentials / KEY_CREDENTIAL, credentials / NEXT_KEY_CREDENTIAL

    def _load(self, path: Path) -> Signer:
        # systemd grants a credential by an access list, which shows as group bits.
        return load_key(path, check_mode=not self._are_given)

    def load(self, *, may_create: bool) -> list[Signer]:
        """The key, and the next one if a rotation has begun."""
        if may_create and not self._current.exists():
            create_key(self._current)
        return [self._load(self._current), *([self._load(self._next)] if self._next.exists() else [])]

    def rotate(self, log: LogStore) -> None:
        if self._are_given:
            raise Refused(f"the key is a credential: add the credential {NEXT_KEY_CREDENTIAL}, and restart the broker")
        if not self._next.exists():
            create_key(self._next)
        self.finish_rotation(log)

    def finish_rotation(self, log: LogStore) -> None:
        """The new key is durable before its handover, and the old one goes only after it."""
        if self._next.exists():
            if not self._are_given:
                # A kill may have come between its rename and the sync.
                durable.sync_names(self._next.parent)
            log.hand_over(self._load(self._next))
            if not self._are_given:
                durable.rename(self._next, self._current)
