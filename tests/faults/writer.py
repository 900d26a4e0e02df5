"""A load whose every state can be checked. It also runs as an agent in a view, so it imports nothing of ours.

Step n of a writer replaces a file, appends to a log or renames a folder, all in the writer's own folder.
"""

import os
import sys
from itertools import count

_SIZES = (1, 40, 700, 3, 9000, 40, 70_000)


def version(step):
    return b"%07d\n" % step * _SIZES[step % len(_SIZES)]


def log_up_to(step):
    return b"".join(b"%07d\n" % number * 40 for number in range(step + 1))


def file_of(step):
    return f"file-{step % 3}"


def box_of(step):
    """The folder's name once this step is done."""
    return f"box-{(step + 1) // 4}"


def _synced(path, data, flags):
    fd = os.open(path, os.O_WRONLY | os.O_CREAT | flags, 0o644)
    os.write(fd, data)
    os.fsync(fd)
    os.close(fd)


def _step_in_view(folder, step):
    _synced(f"{folder}/draft", version(step), os.O_TRUNC)
    os.rename(f"{folder}/draft", f"{folder}/{file_of(step)}")
    if box_of(step) != box_of(step - 1):
        os.rename(f"{folder}/{box_of(step - 1)}", f"{folder}/{box_of(step)}")
    # This waits for all before it too.
    _synced(f"{folder}/log", b"%07d\n" % step * 40, os.O_APPEND)


if __name__ == "__main__":
    own = sys.argv[1 + bool(os.fork())]
    try:
        for step in count():
            _step_in_view(own, step)
            os.write(1, f"{own} {step}\n".encode())
    except OSError:
        sys.exit(1)
