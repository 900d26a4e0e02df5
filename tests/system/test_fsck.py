import os
import shutil
import zlib
from hashlib import sha256

import pytest

from journal.storage.frames import START, FrameReader, Kind

LARGE = os.urandom(400_000)


@pytest.fixture
def used(site):
    """A history with each kind of frame, whose faults lie before the last snapshot, where opening never looks."""
    (site.workspace / "large").write_bytes(LARGE)
    site.host("seq 2000 > log")
    site.agent("echo small-content > f; rm large; for n in 1 2 3; do echo line-$n >> log; sync log; done; mv f g")
    site.run("true")
    return site


def alter(path, kind, old, new):
    """With a checksum that fits, as somebody who means it would leave."""
    position, _, payload = next(f for f in FrameReader(path.parent).intact(START) if f[1] == kind and old in f[2])
    body = len(payload).to_bytes(4) + bytes([kind]) + payload.replace(old, new)
    with path.open("r+b") as file:
        file.seek(position)
        file.write(zlib.crc32(body).to_bytes(4) + body)


def test_a_sound_history_is_clean_and_a_persons_later_work_is_no_fault(used):
    used.host("echo 1 > new; rm g")
    result = used.json("fsck")
    (checked,) = result["workspaces"]
    assert (result["clean"], checked["intervals"], checked["differences"]) == (True, 2, ["g", "new"])
    assert checked["contents"] >= 6
    assert "changed since its last interval: g, new" in used("fsck", "--all").stdout
    used("open")
    used.host("echo 2 > new")
    assert used.json("fsck")["workspaces"][0]["differences"] == []
    assert used.gaps() == {"outside-change": ["new"]}


@pytest.mark.parametrize(
    ("kind", "old", "new", "problem"),
    [
        (Kind.CONTENT, b"small-content", b"other-content", "has the digest"),
        (Kind.DELTA, b"line-2", b"line-9", "has the digest"),
        (Kind.RECORD, b'"uid":0', b'"uid":7', "links to"),
        (Kind.RECORD, b'"path":"large"', b'"path":"lArge"', "did not hold"),
        (Kind.SEAL, b'"denied":0', b'"denied":1', "signature is not valid"),
        (Kind.NODE, b"large", b"lArge", "lacks the tree node"),
    ],
)
def test_an_altered_frame_is_found(used, kind, old, new, problem):
    old, new = (text.replace(b'"uid":0', b'"uid":%d' % os.geteuid()) for text in (old, new))
    if b"uid" in old:
        new = old[:-1] + bytes([old[-1] ^ 1])
    used("broker", "stop")
    alter(used.journal_file(), kind, old, new)
    assert problem in used("fsck", status=1).stdout


def test_a_flipped_bit_is_found(used):
    data = used.journal_file().read_bytes()
    with used.journal_file().open("r+b") as file:
        file.seek(data.index(b"small-content"))
        file.write(b"S")
    assert "is damaged at byte" in used("fsck", status=1).stdout


@pytest.mark.parametrize(("damage", "problem"), [(os.unlink, "is missing"), (lambda f: os.truncate(f, 9), "digest")])
def test_a_damaged_large_content_is_found(used, damage, problem):
    (stored,) = used.home.glob(f"workspaces/*/contents/{sha256(LARGE).hexdigest()}")
    stored.chmod(0o600)
    damage(stored)
    assert problem in used.json("fsck", status=1)["workspaces"][0]["problems"][0]


def test_an_altered_leaf_is_found(used):
    (leaves,) = used.home.glob("log/leaves/*.frames")
    interval = used.json("log")[1]["id"].encode()
    alter(leaves, Kind.LEAF, interval, interval[::-1])
    assert "leaf 0" in used.json("fsck", status=1)["log"][0]


def test_a_log_from_an_older_backup_is_found(used):
    used("broker", "stop")
    shutil.copytree(used.home / "log", used.out / "backup")
    used.run("true")
    used.run("true")
    used("broker", "stop")
    shutil.rmtree(used.home / "log")
    (used.out / "backup").rename(used.home / "log")
    assert "log: it lacks the commitment" in used("fsck", status=1).stdout


def test_a_lost_journal_is_found(used):
    used("broker", "stop")
    shutil.rmtree(used.journal_file().parents[1])
    assert "is gone" in used("fsck", "--all", status=1).stdout
