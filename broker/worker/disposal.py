"""Getting rid of what a step has displaced, once it is certain that its bytes are stored."""

import os
import stat

from broker.seam import Aside
from broker.worker.closer import Closer
from broker.worker.folders import READ_FLAGS, hash_file, read_entry
from broker.worker.orphans import Orphans
from journal.entries import Change, is_folder


class Disposal:
    def __init__(self) -> None:
        # Inodes with several names, and the change time that the broker itself gave them.
        self.relinked: dict[int, int] = {}
        self.orphans = Orphans()
        self.closer = Closer()

    def drop_if_stored(self, top: int, aside: Aside, change: Change) -> bool:
        """Remove what lies aside if it is the change's old or new version."""
        name, fd = aside.name.encode(), -1
        try:
            status = os.stat(name, dir_fd=top, follow_symlinks=False)
            if not stat.S_ISREG(status.st_mode):
                found = read_entry(top, name, status)
            else:
                if not status.st_mode & stat.S_IRUSR and status.st_nlink == 1:
                    os.chmod(name, stat.S_IRUSR, dir_fd=top)
                fd = os.open(name, READ_FLAGS, dir_fd=top)
                found = hash_file(fd, status)
            if is_folder(found) or found not in (change.before, change.after):
                return False
            os.unlink(name, dir_fd=top)
            if fd >= 0 and status.st_nlink > 1:
                # Losing a name moves the change time of a file's other names, and that is no outside touch.
                self.relinked[status.st_ino] = os.fstat(fd).st_ctime_ns
            elif fd >= 0:
                self.orphans.consider(aside.path, fd)
        except FileNotFoundError:
            pass
        except OSError:
            return False
        finally:
            if fd >= 0:
                self.closer.close_later(fd)
        return True
