"""A draft takes in what others have appended without being copied again, and never anything else."""

import hashlib
import os

import pytest

from broker.view.drafts import Draft

START = b"an earlier line\n" * 1000


def sha256(data):
    return hashlib.sha256(data).hexdigest()


@pytest.fixture
def draft(tmp_path):
    draft = Draft(tmp_path)
    draft.write(0, START, appending=False)
    draft.finish_version(None)
    draft.write(draft.size, b"ours\n", appending=True)
    draft.finish_version(sha256(START))
    return draft


def catch_up(draft, folder, data):
    (folder / "real").write_bytes(data)
    with (folder / "real").open("rb") as real:
        return draft.catch_up(real.fileno(), len(data), sha256(data))


def test_only_the_end_is_read(draft, tmp_path, monkeypatch):
    read, pread = [], os.pread
    monkeypatch.setattr(os, "pread", lambda fd, size, offset: read.append(size) or pread(fd, size, offset))
    merged = START + b"theirs\nours\n"
    assert catch_up(draft, tmp_path, merged)
    assert (read, draft.whole()) == ([12], merged)
    draft.write(draft.size, b"more\n", appending=True)
    delta, digest = draft.finish_version(sha256(merged))
    assert (delta.keep, delta.tail, digest) == (len(merged), b"more\n", sha256(merged + b"more\n"))


@pytest.mark.parametrize("theirs", [b"A" + START[1:] + b"ours\n", START[:-1]], ids=["changed", "cut"])
def test_their_other_changes_are_not_taken_for_appends(draft, tmp_path, theirs):
    assert not catch_up(draft, tmp_path, theirs)


def test_nor_are_its_own(draft, tmp_path):
    draft.write(0, b"A", appending=False)
    draft.finish_version(sha256(START + b"ours\n"))
    assert not catch_up(draft, tmp_path, START + b"theirs\n")
