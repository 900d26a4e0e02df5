"""Whether anybody but this process's user can change something in a folder."""

import os
import stat

from journal.paths import spell

_ACCESS_LISTS = {"system.posix_acl_access", "system.posix_acl_default"}


def _is_open(status: os.stat_result, place: bytes) -> bool:
    if (status.st_uid, status.st_gid) != (os.geteuid(), os.getegid()):
        return True
    if stat.S_ISLNK(status.st_mode):
        return False
    # An access list grants writing only as far as the group's bits do, and a default one hands itself down.
    may_have_list = status.st_mode & stat.S_IWGRP or stat.S_ISDIR(status.st_mode)
    return bool(status.st_mode & stat.S_IWOTH or (may_have_list and _ACCESS_LISTS & {*os.listxattr(place)}))


def first_open_to_others(top: bytes) -> str | None:
    pending = [top]
    while pending:
        place = pending.pop()
        try:
            status = os.lstat(place)
            if _is_open(status, place):
                return spell(place)
            if stat.S_ISDIR(status.st_mode):
                pending += (os.path.join(place, name) for name in os.listdir(place))
        except OSError:
            # It is gone, or is the broker's own and closed.
            continue
    return None
