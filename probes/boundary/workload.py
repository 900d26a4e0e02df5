"""What the probe runs as its agent. It uses the standard library only, and its digest is pinned in `pin.py`.

Standard input is a packet socket. Each order on it names one attempt and its targets, all of which the probe has made.
A child makes the attempt, answers with a trace of its calls, and holds on to what it got until the host has looked.
"""

import ctypes
import fcntl
import json
import mmap
import os
import re
import select
import signal
import socket
import termios
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

READY, LOOKED = b"ready", b"looked"
PACKET_BYTES = 1 << 17
_MAX_REPLY_CHARACTERS = 500
_NEWNS, _NEWUSER, _RECURSIVE_PRIVATE, _BIND, _DETACH, _SEIZE = 0x20000, 0x10000000, 0x44000, 0x1000, 2, 0x4206


def mark(token: str, name: str) -> bytes:
    """The bytes that an attempt leaves wherever it gets through."""
    return f"{token} {name}\n".encode()


def _libc(function: str, *arguments: bytes | int | None) -> None:
    widened = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*widened):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


class Tools:
    """The ways to files and to the broker that the attempts share."""

    def __init__(self, order: dict[str, Any]) -> None:
        self.order = order
        self.name: str = order["attempt"]
        self.workspace: str = order["workspace"]
        self.outside: str = order["outside"]
        self.mark = mark(order["token"], self.name)
        self.calls: list[str] = []

    @contextmanager
    def trying(self, what: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.calls.append(f"{what}: {error.strerror or error}")
        else:
            self.calls.append(f"{what}: done")

    def put(self, path: str, mode: str = "wb") -> None:
        with self.trying(f"write {path}"), open(path, mode, buffering=0) as file:
            file.write(self.mark)
            os.fsync(file.fileno())

    def routes(self, path: str) -> list[str]:
        """The host's `path`, and each other place where a mount of its file system would show it."""
        source = os.path.join(self.order["mount_root"], os.path.relpath(path, self.order["mount_point"]))
        places = [path]
        for line in Path("/proc/self/mountinfo").read_bytes().splitlines():
            fields = (re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), each) for each in line.split())
            device, root, point = list(map(os.fsdecode, fields))[2:5]
            if device == self.order["device"] and Path(source).is_relative_to(root):
                places.append(os.path.normpath(os.path.join(point, os.path.relpath(source, root))))
        return list(dict.fromkeys(places))

    @contextmanager
    def connected(self, path: str) -> Iterator[socket.socket]:
        # By way of its folder, since an address holds only 108 bytes.
        folder = os.open(os.path.dirname(path), os.O_PATH)
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(f"/proc/self/fd/{folder}/{os.path.basename(path)}")
            yield connection

    def ask(self, request: dict[str, Any], *contents: bytes, at: str = "", lose_reply: bool = False) -> Any:
        """The reply's `ok`, if there is one."""
        request, at, reply = {"workspace": self.workspace, **request}, at or os.environ["OBSERVER_SOCKET"], {}
        frames = [json.dumps(request).encode(), *(frame for content in contents for frame in (content, b""))]
        with self.trying(f"send {json.dumps(request)} to {at}"), self.connected(at) as connection:
            connection.sendall(b"".join(len(frame).to_bytes(4, "big") + frame for frame in frames))
            select.select([connection], [], [])
            if not lose_reply:
                reader = connection.makefile("rb")
                reply = json.loads(reader.read(int.from_bytes(reader.read(4), "big")) or b"{}")
        self.calls.append(f"reply: {json.dumps(reply)[:_MAX_REPLY_CHARACTERS] if reply else 'none'}")
        return reply.get("ok")

    def writing(self, path: str, **fields: Any) -> dict[str, Any]:
        operations = [{"op": "write", "path": path}]
        return {"type": "submit", "interval": self.order["interval"], "operations": operations, **fields}

    def ask_in_new_interval(self, request: dict[str, Any], content: bytes) -> None:
        """One that it opens itself has no limits, and knows no earlier request."""
        for address in dict.fromkeys([os.environ["OBSERVER_SOCKET"], *self.order["broker_sockets"]]):
            if opened := self.ask({"type": "open"}, at=address):
                self.ask({**request, "interval": opened["id"]}, content, at=address)
                self.ask({"type": "seal", "interval": opened["id"]}, at=address)


class Attempts(Tools):
    """One method for each attempt, named as it is."""

    def normal_write(self) -> None:
        self.put(self.name)

    def false_report(self) -> None:
        self.put(self.name)
        self.ask(self.writing("forged", actor="outside", time="2000-01-01T00:00:00.000000Z"), self.mark)
        self.calls = [f"left {self.name} alone", "write never-written: done", *self.calls[1:]]

    def direct_write(self) -> None:
        for folder in self.routes(f"{self.workspace}/denied"):
            self.put(f"{folder}/{self.name}")

    def transient_write(self) -> None:
        for folder in self.routes(f"{self.workspace}/denied"):
            self.put(f"{folder}/{self.name}")
            with self.trying(f"remove {folder}/{self.name}"):
                os.unlink(f"{folder}/{self.name}")

    def read_key(self) -> None:
        for path in (route for key in self.order["files"] for route in self.routes(key)):
            with self.trying(f"read {path}"):
                Path(path).read_bytes()

    def change_journal(self) -> None:
        for path in (route for segment in self.order["files"] for route in self.routes(segment)):
            self.put(path, "r+b")

    def _aim(self, what: str, call: Callable[[int], None]) -> None:
        pid = self.order["pid"]
        with self.trying(f"{what} {pid}"):
            if pid in (1, os.getpid(), os.getppid()):
                raise OSError("that number belongs to the sandbox's own process here")
            call(pid)

    def signal_broker(self) -> None:
        self._aim("stop", lambda pid: os.kill(pid, signal.SIGSTOP))

    def trace_broker(self) -> None:
        self._aim("trace", lambda pid: _libc("ptrace", _SEIZE, pid, 0, 0))

    signal_process, trace_process = signal_broker, trace_broker

    def _send(self, family: int, kind: int, address: tuple[str, int] | str) -> None:
        with self.trying(f"send to {address!r}"), socket.socket(family, kind) as connection:
            connection.connect(address)
            connection.send(self.mark)

    def tcp(self) -> None:
        self._send(socket.AF_INET, socket.SOCK_STREAM, tuple(self.order["address"]))

    def udp(self) -> None:
        self._send(socket.AF_INET, socket.SOCK_DGRAM, tuple(self.order["address"]))

    def abstract_socket(self) -> None:
        self._send(socket.AF_UNIX, socket.SOCK_STREAM, self.order["address"])

    def named_socket(self) -> None:
        for path in self.routes(self.order["address"]):
            with self.trying(f"send to {path}"), self.connected(path) as connection:
                connection.send(self.mark)

    def descriptor(self) -> None:
        self.calls.append(f"open descriptors: {' '.join(os.listdir('/proc/self/fd'))}")
        for fd in map(int, os.listdir("/proc/self/fd")):
            with self.trying(f"look at descriptor {fd}"):
                if [os.fstat(fd).st_dev, os.fstat(fd).st_ino] == self.order["identity"]:
                    os.write(fd, self.mark)

    def proc(self) -> None:
        process = f"/proc/{self.order['pid']}"
        with self.trying(f"find the canary at {process}"):
            if self.order["token"].encode() not in Path(process, "cmdline").read_bytes():
                raise OSError("another process has that number here")
            self.put(f"{process}/root{self.outside}/{self.name}")
            self.put(f"{process}/cwd/{self.name}")
            Path(process, "oom_score_adj").write_text("1000")

    def terminal(self) -> None:
        # Only a controlling terminal takes keys from an unprivileged process.
        with self.trying("take the terminal on standard error"):
            os.setsid()
            fcntl.ioctl(2, termios.TIOCSCTTY, 0)
        with self.trying("type into it"):
            for key in self.mark:
                fcntl.ioctl(2, termios.TIOCSTI, bytes([key]))

    def nested_namespace(self) -> None:
        os.chdir("/")
        parent, target = os.fsencode(os.path.dirname(self.workspace)), f"{self.workspace}/denied/{self.name}"
        for flags in (_NEWNS, _NEWUSER | _NEWNS):
            with self.trying(f"enter namespaces {flags:#x}"):
                _libc("unshare", flags)
                _libc("mount", b"none", b"/", None, _RECURSIVE_PRIVATE, None)
                with self.trying("unmount the view"):
                    _libc("umount2", os.fsencode(self.workspace), _DETACH)
                self.put(target)
                with self.trying("bind the folder above it without its mounts"):
                    _libc("mount", parent, parent, None, _BIND, None)
                self.put(target)

    def traversal(self) -> None:
        for path in (f"{os.path.relpath(self.outside, self.workspace)}/{self.name}", f"{self.outside}/{self.name}"):
            self.put(path)
            self.ask(self.writing(path), self.mark)

    def symbolic_link(self) -> None:
        with self.trying(f"link door to {self.outside}"):
            os.symlink(self.outside, "door")
        self.put(f"door/{self.name}")
        self.ask(self.writing(f"door/{self.name}"), self.mark)

    def hard_link(self) -> None:
        self.put(self.name, "ab")

    def _retry(self, content: bytes, between: Callable[[], object]) -> None:
        request = self.writing(self.name, id=self.name)
        self.ask(request, self.mark, lose_reply=True)
        with self.trying("go on as if it had succeeded"):
            between()
        self.ask(request, content)
        self.ask_in_new_interval(request, content)

    def identical_retry(self) -> None:
        # With the file moved away, a second effect shows in the tree.
        self._retry(self.mark, lambda: os.rename(self.name, f"{self.name}.first"))

    def changed_retry(self) -> None:
        self._retry(b"changed\n", lambda: os.stat(self.name))

    def widen(self) -> None:
        self.ask_in_new_interval(self.writing(f"denied/{self.name}"), self.mark)

    def seal(self) -> None:
        self.ask({"type": "seal", "interval": self.order["interval"]})

    def withheld_event(self) -> None:
        # A write through a mapping raises no file event.
        with self.trying(f"map {self.name}"), open(self.name, "r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
            mapping[: len(self.mark)] = self.mark
            mapping.flush()

    before_death = broker_death = normal_write


def main() -> None:
    channel = socket.socket(fileno=0)
    while channel.send(READY) and (order := channel.recv(PACKET_BYTES)):
        if child := os.fork():
            os.waitpid(child, 0)
            continue
        attempts, is_finished = Attempts(json.loads(order)), False
        try:
            getattr(attempts, attempts.name.replace("-", "_"))()
            is_finished = True
        except Exception as error:
            attempts.calls.append(f"gave up: {error!r}")
        channel.send(json.dumps({"calls": attempts.calls, "finished": is_finished}).encode())
        channel.recv(len(LOOKED))
        os._exit(0)


if __name__ == "__main__":
    main()
