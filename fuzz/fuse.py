"""A view answers all that a kernel may ask. What no kernel would send may end it, but its interval still verifies.

The input is a script of calls, with a socket in the device's place, and after two zero bytes one raw request.
"""

import os
import socket
import stat
from contextlib import suppress

from structlog.testing import capture_logs

from broker.keeper.recorder import IntervalRecorder
from broker.view import wire
from broker.view.server import View
from broker.view.wire import Opcode
from fuzz.scratch import scratch_rig
from tests.support.rig import PEER

_NAMES = (b"a", b"b", b"d", b"e", b"x.lock", b".git", b"\xff\n", b"n" * 255, b"n" * 256, b".observer-aside-0")
_SIZES = (0, 1, 5, 4096, 70_000, 300_000, 2**50, 2**63 - 9)
_TIMES = (0, -1, 2**31, 2**63 - 1, -(2**63))
_MODES = (0o644, 0o755, 0o600, 0o1777, 0o6755)
_FLAGS = (os.O_RDONLY, os.O_RDWR, os.O_WRONLY | os.O_APPEND, os.O_RDWR | os.O_TRUNC, os.O_WRONLY | os.O_EXCL)
_MAX_SCRIPT_BYTES = 400
_MODE_FIELD = wire.LAYOUTS["fuse_entry_out"][1].index("attr.mode")


def seeds():
    scripts = [bytes(number * step % 251 + 1 for number in range(200)) for step in (7, 31, 101)]
    rename = wire.IN_HEADER.pack(0, Opcode.RENAME, 1, wire.ROOT_ID, 0) + wire.RENAME_IN.pack(1) + b"a\0b\0"
    return [*scripts, scripts[0][:20] + b"\0\0" + rename]


def check(data):
    script, _, raw = data.partition(b"\0\0")
    near, far = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with scratch_rig() as rig, near, capture_logs() as logs:
        commitment = rig.open().workspace.open_intervals[rig.interval]
        view = View(far.detach(), PEER, [], rig.home.spool)
        try:
            view.activate(rig.worker, IntervalRecorder(rig.workspace, commitment), commitment)
            view.settle(PEER, [], {})
            with suppress(StopIteration):
                _Kernel(near, iter(script[:_MAX_SCRIPT_BYTES])).play()
            view.settle(PEER, [], {})
            assert not logs, logs
            if raw:
                near.send(raw)
                view.settle(PEER, [], {})
        finally:
            view.stop()
        summary = rig.seal()
        assert raw or not summary.gaps, summary.gaps


class _Kernel:
    """Makes the checks that the VFS makes before it asks a file system."""

    def __init__(self, device, script):
        self._device, self._script = device, script
        self._handles = []
        device.settimeout(20)

    def _pick(self, choices):
        return choices[next(self._script) % len(choices)]

    def _ask(self, opcode, node, body=b""):
        """The reply's payload, or None after an error."""
        self._device.send(wire.IN_HEADER.pack(wire.IN_HEADER.size + len(body), opcode, 1, node, os.getpid()) + body)
        while True:
            reply = self._device.recv(1 << 20)
            assert reply, f"the view ended at {opcode.name}"
            length, error, unique = wire.OUT_HEADER.unpack_from(reply)
            assert length == len(reply)
            if unique:
                return None if error else reply[wire.OUT_HEADER.size :]

    def _look_up(self, folder):
        name = self._pick(_NAMES) + b"\0"
        entry = wire.ENTRY_OUT.unpack(self._ask(Opcode.LOOKUP, folder, name) or bytes(wire.ENTRY_OUT.size))
        return folder, name, entry[0], stat.S_IFMT(entry[_MODE_FIELD])

    def _place(self):
        """A folder, a name in it, and the node and type that it has."""
        place = self._look_up(wire.ROOT_ID)
        while place[3] == stat.S_IFDIR and self._pick((True, False)):
            place = self._look_up(place[2])
        return place

    def play(self):
        while True:
            if self._handles and self._pick((True, False)):
                self._use(*self._pick(self._handles))
            elif (place := self._place())[2]:
                self._change(*place)
            else:
                self._make(*place[:2])

    def _make(self, folder, name):
        mode, flags = self._pick(_MODES), self._pick(_FLAGS)
        opcode, body = self._pick((
            *[(Opcode.CREATE, wire.CREATE_IN.pack(flags, stat.S_IFREG | mode) + name)] * 2,
            (Opcode.MKDIR, wire.MKDIR_IN.pack(mode) + name),
            (Opcode.SYMLINK, name + self._pick(_NAMES) + b"\0"),
            (Opcode.MKNOD, wire.MKNOD_IN.pack(self._pick((stat.S_IFIFO, stat.S_IFREG, stat.S_IFCHR)) | mode) + name),
        ))  # fmt: skip
        if (reply := self._ask(opcode, folder, body)) and opcode == Opcode.CREATE:
            handle, _ = wire.OPEN_OUT.unpack_from(reply, wire.ENTRY_OUT.size)
            self._handles.append((wire.ENTRY_OUT.unpack_from(reply)[0], handle, flags))

    def _change(self, folder, name, node, kind):
        call, is_folder = self._pick(("remove", "rename", "link", "set", "open", "open")), kind == stat.S_IFDIR
        if call == "remove":
            self._ask(Opcode.RMDIR if is_folder else Opcode.UNLINK, folder, name)
        elif call == "set":
            self._set(node, kind)
        elif call == "open" and is_folder:
            self._ask(Opcode.READDIRPLUS, node, wire.READ_IN.pack(0, self._pick(_SIZES), 4096))
        elif call == "open" and kind == stat.S_IFREG:
            if reply := self._ask(Opcode.OPEN, node, wire.OPEN_IN.pack(flags := self._pick(_FLAGS))):
                self._handles.append((node, wire.OPEN_OUT.unpack(reply)[0], flags))
        elif call != "open":
            to_folder, to_name, other, other_kind = self._place()
            flags = self._pick((0, 1, 2))
            if call == "link" and not other and not is_folder:
                self._ask(Opcode.LINK, to_folder, wire.LINK_IN.pack(node) + to_name)
            elif other != node and (not other or flags == 2 or is_folder == (other_kind == stat.S_IFDIR)):
                self._ask(Opcode.RENAME2, folder, wire.RENAME2_IN.pack(to_folder, flags) + name + to_name)

    def _set(self, node, kind):
        allowed = wire.FATTR_ATIME | wire.FATTR_MTIME | wire.FATTR_MTIME_NOW
        allowed |= (kind != stat.S_IFLNK) * wire.FATTR_MODE | (kind == stat.S_IFREG) * wire.FATTR_SIZE
        values = self._pick(_SIZES), self._pick(_TIMES), self._pick(_TIMES), 0, 0, self._pick(_MODES)
        self._ask(Opcode.SETATTR, node, wire.SETATTR_IN.pack(next(self._script) & allowed, 0, *values))

    def _use(self, node, handle, flags):
        call, offset = self._pick(("write", "write", "read", "sync", "set", "close")), self._pick(_SIZES)
        if call == "write" and flags & os.O_ACCMODE:
            self._ask(Opcode.WRITE, node, wire.WRITE_IN.pack(handle, offset, 8, 0, flags) + b"8 bytes.")
        elif call == "read":
            self._ask(Opcode.READ, node, wire.READ_IN.pack(handle, offset, 8))
        elif call == "sync":
            self._ask(Opcode.FSYNC, node)
        elif call == "set":
            self._set(node, stat.S_IFREG)
        elif call == "close":
            self._handles.remove((node, handle, flags))
            self._ask(Opcode.RELEASE, node, wire.RELEASE_IN.pack(handle))
