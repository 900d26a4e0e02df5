"""Installing the system broker or a witness: units, users and folders."""

import os
import re
import stat
import subprocess
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from broker.protocol.address import SYSTEM_CONFIGURATION, SYSTEM_SOCKET
from isolation.programs import steps_to
from journal.errors import Refused
from journal.paths import is_within
from observer.runs.installation import own_code

_HIDDEN_FROM_THE_BROKER = ("/home", "/root", "/tmp", "/var/tmp", "/run")
_COMMAND = Path("/usr/local/bin/observer")


class Service(NamedTuple):
    units: tuple[str, ...]
    # Each further file's place, and its name in deploy/systemd.
    files: dict[str, str]
    # The last is the one to start.
    enabled: tuple[str, ...]
    advice: str


SERVICES = {
    "broker": Service(
        (
            "observer.socket",
            "observer.service",
            "observer-worker.socket",
            "observer-worker@.service",
            "observer-courier.service",
        ),
        {
            "/etc/sysusers.d/observer.conf": "sysusers.conf",
            "/etc/tmpfiles.d/observer.conf": "tmpfiles.conf",
            SYSTEM_CONFIGURATION: "broker.toml",
        },
        ("observer.socket", "observer.service"),
        f"the system broker listens at {SYSTEM_SOCKET}; its settings are in {SYSTEM_CONFIGURATION}",
    ),
    "witness": Service(
        ("observer-witness.service",),
        {"/etc/sysusers.d/observer-witness.conf": "witness-sysusers.conf"},
        ("observer-witness.service",),
        "the witness is running; manage it as the user observer-witness, with --home /var/lib/observer-witness",
    ),
}


def planned_files(service: Service, options: Sequence[str]) -> dict[str, str]:
    if odd := next((word for word in (sys.executable, *options) if not re.fullmatch(r"[\w/.+:\[\]-]+", word)), None):
        raise Refused(f"a unit cannot hold '{odd}': use letters, digits and /.:+- only")
    places = {f"/etc/systemd/system/{unit}": unit for unit in service.units}
    places |= {f"{place}.d/hardening.conf": "hardening.conf" for place in places if place.endswith(".service")}
    templates, more = (
        Path(sysconfig.get_path("data"), "share/observer/systemd"),
        "".join(f" {word}" for word in options),
    )
    return {
        place: (templates / name).read_text().replace("@PYTHON@", sys.executable).replace("@OPTIONS@", more)
        for place, name in (places | service.files).items()
    }


def _code() -> Iterator[str]:
    """All that decides what the broker runs."""
    for top in {*own_code("/root"), sysconfig.get_path("stdlib")}:
        yield from steps_to(top)
        # Of a system's own folders, only Python's part is ours to judge.
        if top.startswith(sys.prefix + "/") or os.path.exists(f"{top}/__init__.py"):
            for folder, subfolders, files in os.walk(top):
                yield from (os.path.join(folder, name) for name in (*subfolders, *files))


def _check_installation() -> None:
    fix = "As root: python3 -m venv /opt/observer, and install Observer there"
    if sys.prefix == sys.base_prefix:
        raise Refused(f"the system broker needs a virtual environment of its own. {fix}")
    for path in _code():
        status = os.lstat(path)
        needed = stat.S_IXOTH if stat.S_ISDIR(status.st_mode) else stat.S_IROTH
        if is_within(path, _HIDDEN_FROM_THE_BROKER) or not status.st_mode & needed:
            raise Refused(f"the broker's user could not read {path}. {fix}, with umask 022")
        if not stat.S_ISLNK(status.st_mode) and (status.st_uid or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)):
            raise Refused(f"somebody other than root can change {path}, and with it the broker. {fix}")


def _run(*command: str) -> None:
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    if done.returncode:
        raise Refused(f"`{' '.join(command)}` failed: {done.stderr.strip()}")


def install(service: Service, files: dict[str, str]) -> None:
    """It can be repeated, and after an upgrade it must be. The configuration and the state are kept."""
    if os.geteuid() != 0 or not os.path.isdir("/run/systemd/system"):
        raise Refused("installing a service needs root, on a machine that runs systemd")
    _check_installation()
    os.umask(0o022)
    for place, text in files.items():
        if place != SYSTEM_CONFIGURATION or not os.path.exists(place):
            Path(place).parent.mkdir(parents=True, exist_ok=True)
            Path(place).write_text(text)
    if not os.path.lexists(_COMMAND):
        _COMMAND.symlink_to(Path(sys.executable).with_name("observer"))
    for place in service.files:
        if "/sysusers.d/" in place:
            _run("systemd-sysusers", place)
        elif "/tmpfiles.d/" in place:
            _run("systemd-tmpfiles", "--create", place)
    _run("systemctl", "daemon-reload")
    _run("systemctl", "enable", *service.enabled)
    _run("systemctl", "restart", service.enabled[-1])
