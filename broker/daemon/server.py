"""The broker's process, from taking its state folder to stopping in good order."""

import math
import os
import signal
import socket
import sqlite3
import stat
import sys
import threading
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import structlog
import trio

from broker import process
from broker.daemon import systemd
from broker.daemon.access import Access
from broker.daemon.configuration import Configuration, read_configuration
from broker.daemon.connection import Connection
from broker.daemon.listening import Listener
from broker.daemon.main_session import Daemon, MainSession
from broker.daemon.registry import Registry
from broker.daemon.status import status_for
from broker.daemon.witnesses import Witnesses
from broker.keeper.home import Home
from broker.keeper.room import Room
from broker.protocol.address import short_address
from broker.seam import WorkerLost
from journal import clock
from journal.errors import Busy, ObserverError, Refused
from journal.paths import spell
from journal.storage import durable
from journal.storage.catalogue import Place
from journal.storage.locking import lock_within

# A user can keep their own worker from ever answering. A stop waits this long for it, and then for its sessions.
_WORKER_SECONDS, _SESSION_SECONDS = 20, 10

log = structlog.get_logger()


@dataclass(frozen=True)
class Settings:
    home: Path
    socket: Path
    configuration: str | None = None
    guards: Sequence[str] = ()
    # The socket at which workers are started. With it, the broker serves every user.
    spawner: str | None = None
    # Set for the embedded broker, which exits after this long with no connection and no open interval.
    idle_seconds: float | None = None


def serve(settings: Settings, on_ready: Callable[[], None] = lambda: None) -> None:
    is_shared = bool(settings.spawner or settings.configuration or settings.guards)
    if not settings.configuration and os.path.lexists(own := settings.home / "broker.toml"):
        settings = replace(settings, configuration=str(own))
    configuration = read_configuration(settings.configuration, settings.guards)
    process.prepare()
    # A broker that has just been told to stop may still be closing its journals.
    with _exclusive(settings.home, wait_seconds=60 if settings.idle_seconds else 0):
        try:
            home = Home(settings.home, None if settings.idle_seconds else systemd.credentials(), shares=is_shared)
        except (OSError, sqlite3.Error) as error:
            disk = Room(settings.home, None, lambda: None)
            raise Refused(
                str(disk.denial()) if disk.left() < 0 else f"{settings.home} cannot be used: {error}"
            ) from None
        with closing(home.log):
            trio.run(_Server(settings, home, configuration, is_shared).run, on_ready)


@contextmanager
def _exclusive(home: Path, wait_seconds: float) -> Iterator[None]:
    durable.make_folder(home)
    status = home.stat()
    if status.st_uid != os.geteuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise Refused(f"the state folder {home} must belong to uid {os.geteuid()} and be writable by nobody else")
    with (home / "broker.lock").open("a") as lock:
        if not lock_within(lock.fileno(), wait_seconds):
            raise Busy(f"another broker is using {home}: `observer broker stop` ends it")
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


class _Server:
    def __init__(self, settings: Settings, home: Home, configuration: Configuration, is_shared: bool) -> None:
        self._settings, self._home = settings, home
        self._access = Access(home, {}, settings.spawner)
        self._witnesses = Witnesses(home)
        self._courier: trio.Process | None = None
        self._configure(configuration)
        activated = systemd.activated_socket()
        self._listening = activated or _listen(settings.socket, shared=is_shared)
        self._path = Path(activated.getsockname()) if activated else settings.socket
        self._own_socket = None if activated else settings.socket.stat()

    def _configure(self, configuration: Configuration) -> None:
        self._witnesses.configure(configuration.witnessing)
        self._access.guarded, self._home.max_share_bytes = configuration.guarded, configuration.max_share_bytes
        self._home.retention, self._home.forensic_key = configuration.retention, configuration.forensic_key
        self._access.problems = [
            f"a guarded folder names '{name}', who does not exist" for name in configuration.unknown
        ]

    async def _check_guarded(self) -> None:
        problems = self._access.problems
        for folder in self._access.guarded:
            try:
                await trio.to_thread.run_sync(self._access.ownership, Place(folder), abandon_on_cancel=True)
            except (ObserverError, WorkerLost) as error:
                problems.append(str(error))
        for problem in problems:
            log.warning("configuration_faulty", problem=problem)

    async def _keep_courier(self) -> None:
        """The system broker's is a service of its own."""
        await self._witnesses.until(
            lambda: bool(self._witnesses.settings.witnesses or self._witnesses.settings.publish)
        )
        command = [sys.executable, "-P", "-m", "observer.courier", str(self._path)]
        while True:
            async with trio.open_nursery() as nursery:
                self._courier = await nursery.start(partial(trio.run_process, command, check=False, cwd="/"))
            await trio.sleep(1)

    def _is_courier(self, connection: Connection) -> bool:
        return self._courier is not None and connection.peer.pid == self._courier.pid

    def _is_still_listening(self) -> bool:
        with suppress(OSError):
            return self._own_socket is not None and os.path.samestat(self._path.stat(), self._own_socket)
        return False

    async def run(self, on_ready: Callable[[], None]) -> None:
        settings, home, stopping = self._settings, self._home, trio.Event()
        with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
            async with trio.open_nursery() as nursery:
                registry = Registry(home, self._access, self._witnesses, nursery)
                status = partial(
                    status_for, registry=registry, started=clock.now(), embedded=bool(settings.idle_seconds)
                )
                private = [spell(bytes(path.resolve())) for path in (settings.home, self._path)]
                daemon = Daemon(registry, private, status, stopping)
                listener = Listener(
                    self._listening,
                    lambda connection: MainSession(connection, daemon).serve(),
                    registry.allowances,
                    home.counters,
                    borrowed=self._own_socket is None,
                )
                nursery.start_soon(self._obey, signals, stopping)
                nursery.start_soon(systemd.feed_watchdog)
                registry.start_recovery()
                nursery.start_soon(self._check_guarded)
                nursery.start_soon(listener.run)
                home.log.on_growth = partial(trio.lowlevel.current_trio_token().run_sync_soon, self._witnesses.announce)
                if not settings.spawner:
                    nursery.start_soon(self._keep_courier)
                log.info("broker_started", pid=os.getpid(), key=home.log.keys.signer.id, socket=str(self._path))
                systemd.notify("READY=1")
                on_ready()
                process.settle()
                await self._wait_for_the_end(registry, listener, stopping)
                await self._stop(listener)
                nursery.cancel_scope.cancel()
        self._witnesses.close()
        log.info("broker_stopped")

    async def _obey(self, signals: AsyncIterator[int], stopping: trio.Event) -> None:
        async for number in signals:
            if number != signal.SIGHUP or not self._settings.configuration:
                stopping.set()
                continue
            try:
                read = partial(read_configuration, self._settings.configuration, self._settings.guards)
                self._configure(await trio.to_thread.run_sync(read))
                await self._check_guarded()
                log.info("configuration_reloaded", guarded=list(self._access.guarded))
            except ObserverError as error:
                self._access.problems = [f"the configuration was not taken, and the one before holds: {error}"]
                log.error("configuration_kept", error=str(error))

    async def _wait_for_the_end(self, registry: Registry, listener: Listener, stopping: trio.Event) -> None:
        idle_seconds = self._settings.idle_seconds
        while not stopping.is_set():
            with trio.move_on_after(idle_seconds or math.inf):
                await stopping.wait()
            if not stopping.is_set():
                await registry.recovered(None)
            rested = trio.current_time() - listener.last_used >= (idle_seconds or 0)
            needed = any(registry.open_intervals()) and self._is_still_listening()
            if rested and all(map(self._is_courier, listener.connections)) and not needed:
                stopping.set()

    async def _stop(self, listener: Listener) -> None:
        systemd.notify("STOPPING=1")
        self._witnesses.announce()
        if self._is_still_listening():
            self._path.unlink()
        with trio.move_on_after(_WORKER_SECONDS if self._settings.spawner else math.inf) as patience:
            await listener.finish()
        if patience.cancelled_caught:
            self._access.abort_workers({connection.peer.uid for connection in listener.connections})
            with trio.move_on_after(_SESSION_SECONDS):
                await listener.finish()
        # From here on, each workspace is closed side by side with the others.
        giving_up = threading.Timer(_WORKER_SECONDS, self._access.abort_workers)
        giving_up.daemon = True
        giving_up.start()
