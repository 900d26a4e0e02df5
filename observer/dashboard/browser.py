"""Opening an address that holds a secret. Other users can read a process's arguments, so it travels in a file."""

import html
import os
import shlex
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from isolation.programs import host_program


def _command(workspace: str) -> list[str] | None:
    # Without a display, xdg-open would start a text browser, which runs no script.
    has_display = os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    for choice in (*os.environ.get("BROWSER", "").split(os.pathsep), "xdg-open" if has_display else ""):
        with suppress(ValueError):
            name, *words = shlex.split(choice)
            # Never one that an agent could have put into a project's own folder on the PATH.
            if program := name if os.path.isabs(name) else host_program(name, [workspace]):
                return [program, *(word for word in words if word != "%s")]
    return None


@contextmanager
def opened_in_browser(address: str, workspace: str) -> Iterator[bool]:
    """Whether a browser was started. The file lasts as long as the block, in a folder that only this user can enter."""
    with tempfile.TemporaryDirectory(prefix="observer-dashboard-") as folder:
        doorway, browser = Path(folder, "open.html"), None
        doorway.write_text(f'<!doctype html><meta http-equiv="refresh" content="0;url={html.escape(address)}">')
        if command := _command(workspace):
            quiet = subprocess.DEVNULL
            with suppress(OSError):
                # In a session of its own, so that Ctrl-C here leaves the browser open.
                browser = subprocess.Popen(
                    [*command, doorway.as_uri()],
                    stdin=quiet,
                    stdout=quiet,
                    stderr=quiet,
                    cwd="/",
                    start_new_session=True,
                )
        yield browser is not None
