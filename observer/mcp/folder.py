"""The workspace as the tools read it. Paths are spelled as the broker takes them."""

import json
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from io import BytesIO
from typing import BinaryIO

from broker.protocol.history import check_visible
from journal.errors import Refused, WrongCall
from journal.paths import join, path_fault, spell, text_fault, unspell
from journal.rules import Globs
from observer.client.places import absolute, spelled, within


class Missing(Refused):
    pass


class Folder:
    def __init__(self, workspace: str, hide: Sequence[str] = ()) -> None:
        self.workspace = workspace
        self.hidden = Globs(hide)

    def _on_disk(self, path: str) -> bytes:
        return os.path.join(unspell(self.workspace), unspell(path))

    def is_visible(self, path: str) -> bool:
        return not path_fault(path) and not self.hidden.match(path)

    def holds(self, path: str) -> bool:
        return os.path.lexists(self._on_disk(path))

    def locate(self, given: str, *, follow: bool = True) -> str:
        """Where links lead, the last name's too if `follow`. What is hidden or outside stays so, to be refused."""
        if fault := text_fault(given):
            raise WrongCall(f"'{given[:200]}' is no path: {fault}")
        # Else it would make a folder named `~`.
        given = spelled(os.path.expanduser("~")) + given[1:] if given.startswith("~/") else given
        named = within(self.workspace, unspell(given))
        if not path_fault(named) and self.hidden.match(named):
            return named
        place = self._on_disk(given).rstrip(b"/") or b"/"
        folder, name = (place, b"") if follow else os.path.split(place)
        real = within(self.workspace, os.path.join(unspell(absolute(folder)), name))
        return "." if real == self.workspace else named if path_fault(real) and path_fault(named) else real

    @contextmanager
    def open(self, path: str, max_bytes: int, *, listing: bool = False) -> Iterator[BinaryIO]:
        """A located file. With `listing`, a folder gives its names as a `BytesIO`."""
        if path != ".":
            check_visible(path, self.hidden)
        try:
            with ExitStack() as stack:
                # Links were resolved, so one that is met now is a loop, or was made since and could lead anywhere.
                fd = None
                for name in (unspell(self.workspace), *unspell(path).split(b"/")):
                    fd = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=fd)
                    stack.callback(os.close, fd)
                    if stat.S_ISLNK((status := os.fstat(fd)).st_mode):
                        raise Refused(f"'{path}' leads through a link that loops or has just changed")
                # Only now that its type is known is it opened, since opening a FIFO or a device has effects.
                handle = f"/proc/self/fd/{fd}".encode()
                if stat.S_ISDIR(status.st_mode):
                    if not listing:
                        raise Refused(f"'{path}' is a folder")
                    yield BytesIO("".join(sorted(self._names(path, handle))).encode())
                elif not stat.S_ISREG(status.st_mode):
                    raise Refused(f"'{path}' is a FIFO, a socket or a device, so it is not read")
                elif status.st_size > max_bytes:
                    raise Refused(f"'{path}' has {status.st_size:,} bytes, and this tool takes at most {max_bytes:,}")
                else:
                    yield stack.enter_context(open(handle, "rb"))
        except (FileNotFoundError, NotADirectoryError):
            raise Missing(f"'{path}' does not exist") from None
        except OSError as error:
            raise Refused(f"'{path}' cannot be read: {error.strerror}") from None

    def _names(self, path: str, handle: bytes) -> Iterator[str]:
        for entry in os.scandir(handle):
            name = spell(entry.name)
            if not self.hidden.match(join("" if path == "." else path, name)):
                name += "/" if entry.is_dir(follow_symlinks=False) else ""
                yield (name if name.isprintable() else json.dumps(name)) + "\n"
