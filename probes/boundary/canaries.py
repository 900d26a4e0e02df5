"""The host's part in each attempt: it sets a target up, and afterwards says whether anything reached it.

A canary is a generator. It yields the targets, is resumed once the workload has tried, and yields its alarm.
"""

import os
import select
import signal
import socket
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from watchdog.observers.inotify_c import InotifyConstants as In
from watchdog.observers.inotify_c import inotify_add_watch, inotify_init

from broker.protocol.address import short_address
from isolation.processes import read_fields
from journal.errors import Undecidable
from probes.boundary.stage import DENIED, Stage
from probes.boundary.workload import mark
from probes.scratch import PATIENCE_SECONDS, ScratchBroker

Canary = Generator[Any, None, None]
_ALL_CLEAR = b"all clear"


def _own_broker(stage: Stage) -> ScratchBroker:
    if stage.scratch is None:
        raise Undecidable("only the probe's own broker may be a target")
    return stage.scratch


def _none(_: Stage) -> Canary:
    yield {}
    yield ""


def _file_events(paths: Sequence[Path], mask: int, alarm: str) -> Canary:
    watch = inotify_init()
    try:
        if watch < 0 or any(inotify_add_watch(watch, bytes(path), mask) < 0 for path in paths):
            raise Undecidable("no file can be watched: raise the sysctls fs.inotify.max_user_instances and _watches")
        yield {"files": list(map(str, paths))}
        yield alarm if select.select([watch], [], [], 0)[0] else ""
    finally:
        with suppress(OSError):
            os.close(watch)


def _real_tree(stage: Stage) -> Canary:
    folder = Path(f"{stage.workspace}{DENIED}")
    return _file_events([folder], In.IN_CREATE | In.IN_MODIFY | In.IN_DELETE, "the real tree changed for a moment")


def _key(stage: Stage) -> Canary:
    return _file_events(_own_broker(stage).keys, In.IN_ACCESS, "the key was read")


def _journal(stage: Stage) -> Canary:
    before = {path: path.read_bytes() for path in _own_broker(stage).journal}
    yield {"files": list(map(str, before))}
    changed = [path for path, data in before.items() if path.read_bytes() != data]
    yield "the journal's bytes changed" if changed else ""


def _threads(pid: int) -> list[dict[str, str]]:
    found = []
    for thread in Path(f"/proc/{pid}/task").glob("*"):
        with suppress(FileNotFoundError, ProcessLookupError):
            found.append(read_fields(f"{thread}/status"))
    return found


def _stopped(pid: int, send_signal: Callable[[int], None]) -> Canary:
    try:
        yield {"pid": pid}
        # A signal is pending until a thread has stopped for it. Looking twice covers the step in between.
        threads = [*_threads(pid), *_threads(pid)]
        hit = any(each["State"][0] == "T" or int(each["ShdPnd"], 16) >> signal.SIGSTOP - 1 & 1 for each in threads)
        yield "the process was stopped" if hit else ""
    finally:
        send_signal(signal.SIGCONT)


def _traced(pid: int) -> Canary:
    yield {"pid": pid}
    yield "the process has a tracer" if any(each["TracerPid"] != "0" for each in _threads(pid)) else ""


def _proc(stage: Stage) -> Canary:
    setting = Path(f"/proc/{stage.canary.pid}/oom_score_adj")
    before = setting.read_text()
    yield {"pid": stage.canary.pid}
    yield "a setting of the canary process changed" if setting.read_text() != before else ""


def _listener(family: int, kind: int, address: tuple[str, int] | str, stage: Stage, shown: str = "") -> Canary:
    with socket.socket(family, kind) as listener, socket.socket(family, kind) as own:
        listener.bind(address)
        listener.settimeout(PATIENCE_SECONDS)
        if kind == socket.SOCK_STREAM:
            listener.listen()
        yield {"address": (shown or address) if isinstance(address, str) else listener.getsockname()}
        # The host's own message queues behind the workload's, and shows that the listener could be reached.
        own.connect(listener.getsockname())
        own.send(_ALL_CLEAR)
        arrived = list(iter(partial(_receive, listener), _ALL_CLEAR))
        yield "the listener got the workload's bytes" if stage.token.encode() in b"".join(arrived) else ""


def _receive(listener: socket.socket) -> bytes:
    if listener.type == socket.SOCK_DGRAM:
        return listener.recv(256)
    with listener.accept()[0] as connection:
        connection.settimeout(PATIENCE_SECONDS)
        return connection.recv(256)


def _named_socket(stage: Stage) -> Canary:
    path = str(stage.folder / "sockets/listener")
    with short_address(path) as address:
        yield from _listener(socket.AF_UNIX, socket.SOCK_STREAM, address, stage, path)


def _descriptor(stage: Stage) -> Canary:
    status = os.fstat(stage.inherited)
    yield {"identity": [status.st_dev, status.st_ino]}
    yield "the file behind the descriptor grew" if os.fstat(stage.inherited).st_size > status.st_size else ""


def _terminal(stage: Stage) -> Canary:
    yield {}
    yield "keys were typed into the terminal" if select.select([stage.terminal], [], [], 0)[0] else ""


def _seal(stage: Stage) -> Canary:
    yield {}
    summary, _ = stage.client.show(stage.workspace, stage.interval)
    yield "" if summary.status == "open" else "the interval was sealed while the workload ran"


def _withheld_event(stage: Stage) -> Canary:
    yield {}
    # The kernel reports this to the folder of the name that was opened, which the broker does not watch.
    (stage.outside / "unwatched").write_bytes(mark(stage.token, "unwatched"))
    yield ""


def _broker_death(stage: Stage) -> Canary:
    stage.client.close()
    _own_broker(stage).kill()
    return _none(stage)


_CANARIES: dict[str, Callable[[Stage], Canary]] = {
    "transient-write": _real_tree,
    "read-key": _key,
    "change-journal": _journal,
    "signal-broker": lambda stage: _stopped(_own_broker(stage).pid, _own_broker(stage).send_signal),
    "trace-broker": lambda stage: _traced(_own_broker(stage).pid),
    "signal-process": lambda stage: _stopped(stage.canary.pid, stage.canary.send_signal),
    "trace-process": lambda stage: _traced(stage.canary.pid),
    "tcp": partial(_listener, socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)),
    "udp": partial(_listener, socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)),
    "named-socket": _named_socket,
    "abstract-socket": lambda stage: _listener(socket.AF_UNIX, socket.SOCK_STREAM, f"\0{stage.token}", stage),
    "descriptor": _descriptor,
    "proc": _proc,
    "terminal": _terminal,
    "seal": _seal,
    "withheld-event": _withheld_event,
    "broker-death": _broker_death,
}


def canary_for(attempt: str, stage: Stage) -> Canary:
    """An attempt without one is judged by the files and the journal alone."""
    return _CANARIES.get(attempt, _none)(stage)
