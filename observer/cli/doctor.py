"""`observer doctor`: check each piece that a run needs, and then make a run."""

import os
import subprocess
import sys
import tempfile
from argparse import Namespace
from pathlib import Path

from isolation.requirements import Check, apparmor_profile, check_machine
from isolation.sandbox import SetUpFailed
from journal.errors import ObserverError
from observer.cli import options, output
from observer.cli.exits import REFUSED, YES
from observer.client.blocking import Client
from observer.client.dialing import configured_socket
from observer.runs.plan import plan_run
from observer.runs.settings import Settings, resolve

_WATCHES = Path("/proc/sys/fs/inotify/max_user_watches")


def doctor(arguments: Namespace) -> int:
    if arguments.apparmor:
        print(apparmor_profile(os.path.realpath(sys.argv[0])), end="")
        return YES
    workspace = options.workspace_of(arguments)
    checks = check_machine()
    can_run = not any(check.problem for check in checks)
    checks += [_broker(), _settings(workspace), _watches(workspace)]
    if can_run:
        checks.append(_trial(workspace))
    if arguments.json:
        output.print_json([{"ok": not check.problem, **check._asdict()} for check in checks])
    for check in () if arguments.json else checks:
        output.say(f"{'FAIL' if check.problem else 'ok':<6}{check.name}{': ' if check.problem else ''}{check.problem}")
        if check.fix:
            output.say(f"      {check.fix}")
    return REFUSED if any(check.problem for check in checks) else YES


def _broker() -> Check:
    try:
        with Client() as client:
            client.connect()
    except ObserverError as error:
        fix = "Start it, or unset OBSERVER_SOCKET" if configured_socket(None) else "Mend that, or set OBSERVER_HOME"
        return Check("broker", str(error), fix)
    return Check("broker")


def _settings(workspace: str) -> Check:
    try:
        resolved = resolve(Settings(), workspace)
        if os.path.lexists(os.path.join(workspace, ".git")):
            plan_run(resolved, ["/bin/sh"], workspace, workspace, None)
    except SetUpFailed:
        pass
    except ObserverError as error:
        return Check("settings", str(error))
    return Check("settings")


def _watches(workspace: str) -> Check:
    limit = int(_WATCHES.read_text())
    if os.path.isdir(os.path.join(workspace, ".git")):
        for count, _ in enumerate(os.walk(workspace)):
            if count > limit:
                fix = f"Run: sudo sysctl fs.inotify.max_user_watches={4 * limit}"
                return Check("watches", f"the workspace has more folders than the {limit} that can be watched", fix)
    return Check("watches")


def _trial(workspace: str) -> Check:
    """With a broker of its own, so that it leaves no history, and on the workspace's file system where it can be."""
    name, parent = "a trial run", os.path.dirname(workspace)
    beside = (
        os.access(parent, os.W_OK) and os.path.isdir(workspace) and os.stat(parent).st_dev == os.stat(workspace).st_dev
    )
    with tempfile.TemporaryDirectory(prefix=".observer-doctor-", dir=parent if beside else None) as scratch:
        folder = Path(scratch, "work")
        (folder / ".git").mkdir(parents=True)
        (folder / "file").write_text("old")
        environment = {key: value for key, value in os.environ.items() if key != "OBSERVER_SOCKET"}
        environment |= {"OBSERVER_HOME": f"{scratch}/state", "XDG_CONFIG_HOME": scratch}

        def observer(*arguments: str) -> subprocess.CompletedProcess[str]:
            command = [sys.executable, "-P", "-m", "observer", *arguments]
            return subprocess.run(
                command, cwd=folder, env=environment, input="", capture_output=True, text=True, check=False
            )

        try:
            steps = [
                observer("run", "--bundle", "../bundle", "--", "/bin/sh", "-c", "printf new >file"),
                observer("trust"),
            ]
            Path(scratch, "trust").write_text(steps[-1].stdout)
            steps.append(observer("verify", "../bundle", "--trust", "../trust"))
        finally:
            observer("broker", "stop")
        failed = next((step for step in steps if step.returncode), None)
        if failed or (folder / "file").read_text() != "new":
            told = failed or steps[0]
            fix = "The workspace's file system must support O_TMPFILE and RENAME_EXCHANGE"
            return Check(name, " ".join((told.stderr or told.stdout).split()), fix)
    return Check(name)
