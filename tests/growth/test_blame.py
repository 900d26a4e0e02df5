"""Blaming a log compares no lines, since each version is the beginning of the next."""

import hashlib

from broker.protocol.review import Step
from journal.entries import Entry
from observer.review import blame, lines


def test_a_log_is_compared_only_where_a_version_ends_inside_a_line(monkeypatch):
    parts = [b"the same line\n" * 3, b"half", b" a line\n", *(b"line %d\n" % number for number in range(20))]
    versions = [b"".join(parts[: count + 1]) for count in range(len(parts))]
    entries = [None, *(Entry("file", 0o644, len(data), hashlib.sha256(data).hexdigest()) for data in versions)]
    steps = [Step(n, "", "log", entries[n], entries[n + 1], "", "", "run", "agent", None) for n in range(len(parts))]
    compared, edits = [], lines.edits
    monkeypatch.setattr(blame, "_STRIDE_BYTES", 16)
    monkeypatch.setattr(blame, "_history", lambda *_: reversed(steps))
    monkeypatch.setattr(lines, "edits", lambda old, new: compared.append(old) or edits(old, new))
    found = blame.blame(None, "/work", "log", versions[-1])
    assert [line.step.record for line in found] == [0, 0, 0, *range(2, len(parts))]
    assert len(compared) == 2
