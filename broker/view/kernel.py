"""The FUSE device: requests, replies, and telling the kernel to drop what it has cached."""

import errno
import io
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue

from broker.view import wire
from journal.paths import unspell


class Unmounted(Exception):
    pass


class Kernel:
    """Dropping a name or pages waits for locks that a pending request may hold, so that has a thread of its own."""

    def __init__(self, device: int) -> None:
        self.device = device
        self._read_into = io.FileIO(device, closefd=False).readinto
        self._buffer = memoryview(bytearray(wire.MAX_WRITE + 4096))
        self._notices: SimpleQueue[tuple[int, bytes] | Callable[[], object] | None] = SimpleQueue()
        # Each is counted by one thread only.
        self._queued = self._sent = 0
        self._notifier = threading.Thread(target=self._send_notices, name="view-notices", daemon=True)
        self._notifier.start()

    def close(self) -> None:
        """Call it only while requests are no longer needed: the notifier ends once the kernel lets it."""
        self._notices.put(None)

    @property
    def is_closed(self) -> bool:
        return not self._notifier.is_alive()

    def receive(self) -> bytes:
        """The next request, or nothing if none is waiting."""
        try:
            size = self._read_into(self._buffer)
        except FileNotFoundError:
            return b""  # It was interrupted meanwhile.
        except OSError as error:
            if error.errno in (errno.ENODEV, errno.ECONNABORTED):
                raise Unmounted from None
            raise
        return self._buffer[:size].tobytes() if size else b""

    def reply(self, unique: int, payload: bytes = b"", error: int = 0) -> None:
        try:  # noqa: SIM105 - on every request, where `suppress` costs a microsecond
            os.write(self.device, wire.OUT_HEADER.pack(wire.OUT_HEADER.size + len(payload), -error, unique) + payload)
        except OSError:
            pass  # The caller was killed meanwhile.

    def drop_attributes(self, node: int) -> None:
        self._notify(wire.FUSE_NOTIFY_INVAL_INODE, wire.INVAL_INODE_OUT.pack(node, -1, 0))

    def drop_pages(self, node: int) -> None:
        """For a folder, its listing."""
        self.drop_attributes(node)
        self._queued += 1
        self._notices.put((wire.FUSE_NOTIFY_INVAL_INODE, wire.INVAL_INODE_OUT.pack(node, 0, 0)))

    def drop_name(self, folder: int, name: str) -> None:
        raw = unspell(name)
        self._queued += 1
        self._notices.put((wire.FUSE_NOTIFY_INVAL_ENTRY, wire.INVAL_ENTRY_OUT.pack(folder, len(raw)) + raw + b"\0"))

    @property
    def has_dropped_all(self) -> bool:
        return self._queued == self._sent

    def once_dropped(self, action: Callable[[], object]) -> None:
        """Few replies may wait for this: a request could hold the lock that an earlier notice needs."""
        self._notices.put(action)

    def _notify(self, code: int, payload: bytes) -> None:
        # The kernel may have had nothing cached.
        with suppress(OSError):
            os.write(self.device, wire.OUT_HEADER.pack(wire.OUT_HEADER.size + len(payload), code, 0) + payload)

    def _send_notices(self) -> None:
        while notice := self._notices.get():
            if isinstance(notice, tuple):
                self._notify(*notice)
                self._sent += 1
            else:
                notice()
