"""The broker's process, from taking its state folder to stopping in good order."""

import ctypes
import fcntl
import gc
import os
import resource
import signal
import socket
import stat
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import structlog
import trio

from broker.daemon.listening import Listener
from broker.daemon.main_session import Daemon, MainSession
from broker.daemon.registry import Registry
from broker.keeper.home import Home
from broker.protocol.address import short_address
from broker.protocol.replies import BrokerStatus
from journal import clock
from journal.errors import Busy, Refused
from journal.paths import spell
from journal.storage import durable

_EXPECTED_DESCRIPTORS = 4096
_PR_SET_DUMPABLE = 4
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3

log = structlog.get_logger()


@dataclass(frozen=True)
class Settings:
    home: Path
    socket: Path
    # Guarded workspace -> the uids that may use it.
    guarded: Mapping[str, frozenset[int]] = field(default_factory=dict)
    # Set for the embedded broker, which exits after this long with no connection and no open interval.
    idle_seconds: float | None = None


def serve(settings: Settings, on_ready: Callable[[], None] = lambda: None) -> None:
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.format_exc_info,
            structlog.processors.JSONRenderer(),
        ],
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )
    os.umask(0o077)
    # Keeps the key out of core dumps, and from debuggers of the same user.
    libc = ctypes.CDLL(None)
    libc.prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)
    if hasattr(libc, "mallopt"):
        # Else the memory for each commit's contents goes back to the kernel, and is faulted in again for the next.
        libc.mallopt(_M_TRIM_THRESHOLD, 8 << 20)
        libc.mallopt(_M_MMAP_THRESHOLD, 4 << 20)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    # Once there are threads, each doubling of the descriptor table stalls for the kernel's RCU grace period.
    os.close(fcntl.fcntl(sys.stderr, fcntl.F_DUPFD, min(most_files, _EXPECTED_DESCRIPTORS) - 1))
    # A broker that has just been told to stop may still be closing its journals.
    with _exclusive(settings.home, wait_seconds=60 if settings.idle_seconds else 0):
        home = Home(settings.home)
        with closing(home.log):
            trio.run(_run, settings, home, on_ready)


@contextmanager
def _exclusive(home: Path, wait_seconds: float) -> Iterator[None]:
    durable.make_folder(home)
    status = home.stat()
    if status.st_uid != os.geteuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise Refused(f"the state folder {home} must belong to uid {os.geteuid()} and be writable by nobody else")
    deadline = time.monotonic() + wait_seconds
    with (home / "broker.lock").open("a") as lock:
        while True:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() >= deadline:
                    raise Busy(f"another broker is using {home}: `observer broker stop` ends it") from None
                time.sleep(0.02)
        yield


def _listen(path: Path, *, shared: bool) -> socket.socket:
    listening = socket.socket(socket.AF_UNIX)
    with short_address(str(path)) as address:
        if path.is_socket():
            with socket.socket(socket.AF_UNIX) as probe:
                if probe.connect_ex(address) == 0:
                    raise Busy(f"something is listening on {path} already")
            path.unlink()
        listening.bind(address)
    # Where others may connect, their uid decides what they get.
    path.chmod(0o666 if shared else 0o600)
    listening.listen(socket.SOMAXCONN)
    return listening


async def _run(settings: Settings, home: Home, on_ready: Callable[[], None]) -> None:
    started, stopping = clock.now(), trio.Event()

    def status() -> BrokerStatus:
        return BrokerStatus(
            pid=os.getpid(),
            uid=home.uid,
            key=home.log.keys.signer.id,
            build=home.build,
            started=started,
            embedded=settings.idle_seconds is not None,
            log_size=home.log.size,
            open_intervals=registry.open_intervals,
            connections=len(listener.connections),
        )

    listening = _listen(settings.socket, shared=bool(settings.guarded))
    own_socket = settings.socket.stat()
    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
        async with trio.open_nursery() as nursery:
            registry = Registry(home, settings.guarded, nursery)
            private = [spell(bytes(path.resolve())) for path in (settings.home, settings.socket)]
            daemon = Daemon(registry, private, status, stopping)
            listener = Listener(listening, lambda connection: MainSession(connection, daemon).serve())

            async def stop_on_signal() -> None:
                await anext(signals)
                stopping.set()

            def is_still_listening() -> bool:
                with suppress(OSError):
                    return os.path.samestat(settings.socket.stat(), own_socket)
                return False

            nursery.start_soon(stop_on_signal)
            await registry.recover()
            nursery.start_soon(listener.run)
            log.info("broker_started", pid=os.getpid(), key=home.log.keys.signer.id, socket=str(settings.socket))
            on_ready()
            # What is loaded by now stays, and little of what follows forms cycles.
            gc.freeze()
            gc.set_threshold(50_000, 20, 100)
            while not stopping.is_set():
                with trio.move_on_after(settings.idle_seconds or float("inf")):
                    await stopping.wait()
                rested = trio.current_time() - listener.last_used >= (settings.idle_seconds or 0)
                needed = registry.open_intervals and is_still_listening()
                if rested and not listener.connections and not needed:
                    stopping.set()

            if is_still_listening():
                settings.socket.unlink()
            await listener.finish()
            nursery.cancel_scope.cancel()
    log.info("broker_stopped")
