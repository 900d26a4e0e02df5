"""Seeded changes to a folder, for an agent or a person: `changes.py SEED COUNT`. It needs the standard library only."""

import os
import random
import shutil
import sys
from contextlib import suppress

NAMES = ["a", "b", "c d", "é", "n\nl", '"q"', os.fsdecode(b"\xff"), "\x1b[31m"]


def change(chance, mark):
    existing = sorted(os.path.join(top, name) for top, folders, files in os.walk(".") for name in folders + files)
    folders = [".", *(path for path in existing if os.path.isdir(path) and not os.path.islink(path))]
    new, old = os.path.join(chance.choice(folders), chance.choice(NAMES)), chance.choice(existing or ["a"])
    is_file = os.path.isfile(old) and not os.path.islink(old)
    kind = chance.choice(
        ["write", "write", "edit", "edit", "append", "binary", "remove", "rename", "mkdir", "link", "mode"]
    )
    if kind in ("write", "binary") and not os.path.islink(new):
        lines = [b"%d\n" % chance.randrange(40) for _ in range(chance.choice([0, 1, 30]))]
        with open(new, "wb") as file:
            file.write(b"".join(lines) + (b"\0" if kind == "binary" else b"") + chance.choice([mark, mark.strip()]))
    elif kind == "edit" and is_file:
        with open(old, "rb") as file:
            lines = file.readlines()
        lines.insert(chance.randint(0, max(0, len(lines) - 1)), mark)
        with open(old + ".new", "wb") as file:
            file.writelines(lines)
        os.rename(old + ".new", old)
    elif kind == "append" and is_file:
        with open(old, "ab") as file:
            file.write(mark)
    elif kind == "remove":
        shutil.rmtree(old) if old in folders else os.unlink(old)
    elif kind == "rename":
        os.rename(old, new)
    elif kind == "mkdir":
        os.mkdir(new)
    elif kind == "link":
        os.symlink(chance.choice(NAMES), new)
    elif kind == "mode" and is_file:
        os.chmod(old, chance.choice([0o644, 0o755]))


if __name__ == "__main__":
    seeded = random.Random(sys.argv[1])
    for number in range(int(sys.argv[2])):
        with suppress(OSError):
            change(seeded, f"<{sys.argv[1]} {number}>\n".encode())
