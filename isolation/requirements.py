"""What a run needs of the machine. Each check tries the thing itself, and names the narrowest fix."""

import ctypes
import os
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from isolation import namespaces, seccomp
from isolation.programs import host_program

_NEWPID = 0x20000000
_READ_ONLY = "Or run with --read-only, which needs no FUSE"


class Check(NamedTuple):
    name: str
    # Both are empty where all is well.
    problem: str = ""
    fix: str = ""


def apparmor_profile(command: str) -> str:
    return Path(__file__).with_name("apparmor.profile").read_text().replace("@COMMAND@", command)


def _failure_of(attempt: Callable[[], object]) -> str:
    """Try something in a child, which takes its namespaces with it."""
    report, reporting = os.pipe()
    child = os.fork()
    if not child:
        try:
            attempt()
        except OSError as error:
            os.write(reporting, str(error.strerror).encode())
        finally:
            os._exit(0)
    os.close(reporting)
    with open(report) as pipe:
        failure = pipe.read()
    os.waitpid(child, 0)
    return failure


def _bubblewrap() -> Check:
    name, program = "bubblewrap", host_program("bwrap", [os.getcwd()])
    if program is None:
        return Check(name, "it is not installed", "Install your system's package `bubblewrap`")
    if b"--perms" not in subprocess.run([program, "--help"], capture_output=True, check=False).stdout:
        return Check(name, f"{program} is too old or does not work", "Install bubblewrap 0.5 or newer")
    return Check(name)


def _libseccomp() -> Check:
    try:
        ctypes.CDLL(seccomp.LIBRARY)
    except OSError:
        return Check("libseccomp", "it is not installed", "Install your system's package `libseccomp2` or `libseccomp`")
    return Check("libseccomp")


def _user_namespaces() -> Check:
    name, failure = "user namespaces", _failure_of(lambda: namespaces.enter(own_network=True))
    if not failure:
        return Check(name)
    load = "sudo apparmor_parser -r /etc/apparmor.d/observer"
    apparmor = (
        f"Allow them for Observer alone: observer doctor --apparmor | sudo tee /etc/apparmor.d/observer && {load}"
    )
    for setting, blocking, fix in (
        ("kernel.apparmor_restrict_unprivileged_userns", "1", apparmor),
        ("kernel.unprivileged_userns_clone", "0", "Run: sudo sysctl kernel.unprivileged_userns_clone=1"),
        ("user.max_user_namespaces", "0", "Run: sudo sysctl user.max_user_namespaces=10000"),
    ):
        with suppress(OSError):
            if Path("/proc/sys", *setting.split(".")).read_text().strip() == blocking:
                return Check(name, f"the sysctl {setting} is {blocking}", fix)
    return Check(name, failure, "In a container, allow `unshare` and `mount` in its seccomp and AppArmor profiles")


def _proc(*, can_try: bool) -> Check:
    def mount_proc() -> None:
        namespaces.enter(own_network=False)
        namespaces.unshare(_NEWPID)
        if failure := _failure_of(lambda: namespaces.mount("proc", "/proc", 2 | 4 | 8)):
            raise OSError(0, failure)

    masked = _failure_of(mount_proc) if can_try else os.path.ismount("/proc/sys")
    fix = "Unmask it: with Docker, --security-opt systempaths=unconfined; with Podman, --security-opt unmask=/proc/*"
    return Check("/proc", "parts of it are masked, so no new one can be mounted", fix) if masked else Check("/proc")


def _fuse(*, can_try: bool) -> Check:
    name, device = "FUSE", namespaces.FUSE_DEVICE
    if not Path(device).is_char_device():
        fix = f"Run `sudo modprobe fuse`, or give the container `--device {device}`. {_READ_ONLY}"
        return Check(name, f"there is no {device}", fix)
    if not os.access(device, os.R_OK | os.W_OK):
        fix = f"Run: sudo setfacl -m u:{os.geteuid()}:rw {device}. {_READ_ONLY}"
        return Check(name, f"you may not open {device}", fix)
    with tempfile.TemporaryDirectory() as folder:

        def mount_view() -> None:
            namespaces.enter(own_network=False)
            namespaces.mount_view(folder)

        failure = _failure_of(mount_view) if can_try else ""
    return Check(name, failure, f"Allow FUSE mounts in user namespaces. {_READ_ONLY}") if failure else Check(name)


def check_machine(*, view: bool = True) -> list[Check]:
    users = _user_namespaces()
    checks = [_bubblewrap(), _libseccomp(), users, _proc(can_try=not users.problem)]
    return [*checks, _fuse(can_try=not users.problem)] if view else checks
