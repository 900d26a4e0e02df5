"""The progress line: only on a terminal, and gone before anything else is printed."""

import os
import sys

from observer.cli import output, progress


def test_the_line_makes_way_for_the_result(monkeypatch):
    screen, terminal = os.openpty()
    with open(screen, "rb", buffering=0) as shown, open(terminal, "w") as stream:
        monkeypatch.setattr(sys, "stderr", stream)
        monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
        working = progress.Working("verifying", total_bytes=8)
        list(working.reading([b"half"]))
        with working:
            text = shown.read(1)
            output.say("verified", stream)
        while not text.endswith(b"\n"):
            text += shown.read(1000)
    assert text.startswith(b"\robserver: verifying: 50%, ")
    assert text.endswith(b"\r\x1b[Kverified\r\n")


def test_there_is_none_without_a_terminal(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    with progress.Working("verifying"):
        pass
    assert capsys.readouterr().err == ""
