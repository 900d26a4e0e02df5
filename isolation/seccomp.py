"""The system calls that a sandbox does not offer.

Mounts, namespaces and ptrace stay: agents start sandboxes and debuggers of their own, and these reach nothing outside.
"""

import ctypes
import errno
import os
import socket
import termios

from journal.errors import Refused
from journal.libc import memfd_create

LIBRARY = "libseccomp.so.2"

_DENIED = (
    *("add_key", "keyctl", "request_key", "bpf", "perf_event_open", "userfaultfd", "fanotify_init", "syslog"),
    *("init_module", "finit_module", "delete_module", "kexec_load", "kexec_file_load", "open_by_handle_at", "uselib"),
    *("acct", "swapon", "swapoff", "reboot", "quotactl", "quotactl_fd", "iopl", "ioperm", "pidfd_getfd"),
)
# Programs fall back by themselves where these do not exist. No filter sees what is asked through them.
_ABSENT = ("io_uring_setup", "io_uring_enter", "io_uring_register")
_TIOCLINUX = 0x541C
# System call, which argument, and its value. A VSOCK is in no namespace.
_DENIED_WITH = (("ioctl", 1, termios.TIOCSTI), ("ioctl", 1, _TIOCLINUX), ("socket", 0, socket.AF_VSOCK))
_COMPANION_ARCHITECTURES = {"x86_64": b"x86", "aarch64": b"arm"}
_ALLOW, _ERRNO, _MASKED_EQUAL, _UNKNOWN_CALL = 0x7FFF0000, 0x00050000, 7, -1


class _Comparison(ctypes.Structure):
    _fields_ = (("index", ctypes.c_uint), ("op", ctypes.c_int), ("mask", ctypes.c_uint64), ("value", ctypes.c_uint64))


def compile_filter() -> int:
    """A descriptor that holds the BPF program."""
    try:
        library = ctypes.CDLL(LIBRARY)
    except OSError:
        raise Refused("libseccomp is not installed") from None
    library.seccomp_init.restype = ctypes.c_void_p
    context = ctypes.c_void_p(library.seccomp_init(_ALLOW))

    def require(result: int) -> None:
        if result:
            raise Refused(f"the seccomp filter cannot be built: {os.strerror(-result)}")

    def deny(name: str, code: int, *comparisons: _Comparison) -> None:
        number = library.seccomp_syscall_resolve_name(name.encode())
        if number != _UNKNOWN_CALL:
            array = (_Comparison * len(comparisons))(*comparisons)
            require(library.seccomp_rule_add_array(context, _ERRNO | code, number, len(comparisons), array))

    try:
        # Calls in the style of any other architecture kill the process.
        if companion := _COMPANION_ARCHITECTURES.get(os.uname().machine):
            require(library.seccomp_arch_add(context, library.seccomp_arch_resolve_name(companion)))
        for name in _DENIED:
            deny(name, errno.EPERM)
        for name in _ABSENT:
            deny(name, errno.ENOSYS)
        for name, index, value in _DENIED_WITH:
            # The kernel reads only the lower 32 bits of these arguments.
            deny(name, errno.EPERM, _Comparison(index, _MASKED_EQUAL, 0xFFFFFFFF, value))
        program = memfd_create("seccomp")
        require(library.seccomp_export_bpf(context, program))
    finally:
        library.seccomp_release(context)
    os.lseek(program, 0, os.SEEK_SET)
    return program
