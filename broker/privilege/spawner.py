"""The only code that has privilege: `python -m broker.privilege.spawner`, with the keeper's connection as its input.

It starts as the broker's user with CAP_SETUID and CAP_SETGID, reads four bytes that name a uid, becomes that user for
good, and only then loads the worker. It answers with one line: an empty one, or why it will not.
"""

import ctypes
import os
import pwd
import socket
import struct
import sys

UID = struct.Struct("=I")
_CREDENTIALS = struct.Struct("iII")
_PR_SET_DUMPABLE, _PR_SET_NO_NEW_PRIVS = 4, 38
_CAPABILITY_VERSION = 0x20080522

_libc = ctypes.CDLL(None, use_errno=True)


def _require(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _become(uid: int) -> None:
    if uid != os.getuid():
        account = pwd.getpwuid(uid)
        os.initgroups(account.pw_name, account.pw_gid)
        os.setresgid(account.pw_gid, account.pw_gid, account.pw_gid)
        os.setresuid(uid, uid, uid)
    # Until the capabilities go, they keep the user from tracing this process. From then on, this does.
    _require(_libc.prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0))
    _require(_libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
    # A change between two ordinary uids leaves them as they were.
    _require(_libc.capset(struct.pack("Ii", _CAPABILITY_VERSION, 0), bytes(24)))


def _refusal(keeper: socket.socket) -> str:
    _, caller, _ = _CREDENTIALS.unpack(keeper.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size))
    asked = keeper.recv(UID.size, socket.MSG_WAITALL)
    if caller != os.getuid() or len(asked) != UID.size:
        return "only the broker may ask for a worker"
    (uid,) = UID.unpack(asked)
    if uid == 0:
        return "no worker runs as root"
    try:
        _become(uid)
    except KeyError:
        return f"uid {uid} has no account on this machine"
    except OSError as error:
        return f"the spawner cannot become uid {uid}: {error.strerror}"
    return ""


def main() -> None:
    keeper = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    refusal = _refusal(keeper)
    try:
        keeper.sendall(refusal.encode() + b"\n")
    except BrokenPipeError:
        # The keeper has stopped meanwhile.
        return
    if refusal:
        sys.exit(refusal)
    from broker.privilege.service import serve

    serve(keeper)


if __name__ == "__main__":
    main()
