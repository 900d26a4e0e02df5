"""System calls that Python lacks. Portable builds, such as conda's, also lack those that are newer than their libc."""

import ctypes
import os

libc = ctypes.CDLL(None, use_errno=True)
# The same on every architecture but Alpha and MIPS.
_PIDFD_SEND_SIGNAL, _PIDFD_OPEN, _CLOSE_RANGE = map(ctypes.c_long, (424, 434, 436))
_MFD_CLOEXEC, _RWF_NOWAIT = 1, 8


def checked(result: int, attempt: str = "") -> int:
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, f"cannot {attempt}: {os.strerror(code)}" if attempt else os.strerror(code))
    return result


def pidfd_open(pid: int) -> int:
    return checked(libc.syscall(_PIDFD_OPEN, pid, 0))


def pidfd_send_signal(pidfd: int, number: int) -> None:
    checked(libc.syscall(_PIDFD_SEND_SIGNAL, pidfd, int(number), None, 0))


def close_range(first: int, last: int = 2**31 - 1) -> None:
    checked(libc.syscall(_CLOSE_RANGE, first, last, 0), "close descriptors, which needs Linux 5.9")


def memfd_create(name: str) -> int:
    return checked(libc.memfd_create(name.encode(), _MFD_CLOEXEC))


def read_without_waiting(fd: int) -> None:
    """Raises `BlockingIOError` unless the file's first byte is in memory."""
    byte = ctypes.c_char()
    vector = (ctypes.c_size_t * 2)(ctypes.addressof(byte), 1)
    checked(libc.preadv2(fd, vector, 1, ctypes.c_long(0), _RWF_NOWAIT))
