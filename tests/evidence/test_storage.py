import pytest

from broker.keeper import loading
from broker.protocol.operations import Rename
from broker.worker import hashing
from journal.errors import Damaged
from journal.storage import frames, tails
from journal.storage.deltas import Delta
from journal.storage.frames import START, FrameReader, FrameWriter, Kind
from tests.support.rig import gaps


def written(folder, payloads):
    FrameWriter.create(folder, b"header")
    writer = FrameWriter(folder)
    writer.resume(writer.committed_end(START))
    ends = [writer.end]
    for payload in payloads:
        writer.add(Kind.RECORD, payload)
        writer.commit(b"")
        ends.append(writer.end)
    writer.close()
    return ends


def test_a_cut_or_a_flipped_bit_anywhere_ends_the_frames_at_the_commit_before(tmp_path):
    ends = written(tmp_path / "j", [b"one", b"two", b"three"])
    path = tmp_path / "j" / "00000000.frames"
    whole = path.read_bytes()
    for at in range(ends[0], len(whole)):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :], whole[:at] + b"\xff" * 99):
            path.write_bytes(damaged)
            reader = FrameReader(tmp_path / "j")
            assert reader.committed_end(START) == max(end for end in ends if end <= at)
            with pytest.raises(Damaged):
                list(reader.between(START, ends[-1]))
            reader.close()


def test_what_follows_the_damage_is_set_aside_and_not_dropped(tmp_path):
    ends = written(tmp_path / "j", [b"one", b"precious"])
    writer = FrameWriter(tmp_path / "j")
    assert writer.resume(ends[1]) == ends[2] - ends[1]
    (aside,) = (tmp_path / "j").glob("*.cut")
    assert b"precious" in aside.read_bytes()


def test_frames_run_on_across_segments(tmp_path, monkeypatch):
    monkeypatch.setattr(frames, "SEGMENT_BYTES", 100)
    payloads = [b"%d" % n * 30 for n in range(10)]
    ends = written(tmp_path / "j", payloads)
    reader = FrameReader(tmp_path / "j")
    assert len(list((tmp_path / "j").iterdir())) > 3
    assert reader.committed_end(START) == ends[-1]
    assert [payload for _, kind, payload in reader.between(START, ends[-1]) if kind == Kind.RECORD] == payloads


def test_a_later_format_version_is_named(tmp_path):
    written(tmp_path / "j", [])
    path = tmp_path / "j" / "00000000.frames"
    path.write_bytes(path.read_bytes().replace(b"\0\0\0\0\1", b"\0\0\0\0\2", 1))
    with pytest.raises(Damaged, match="format version 2"):
        FrameReader(tmp_path / "j").read(START)


def test_opening_reads_only_what_follows_the_last_snapshot(rig, monkeypatch):
    monkeypatch.setattr(loading, "SNAPSHOT_EVERY", 50)
    rig.open()
    for number in range(510):
        rig.submit(("f", b"%d" % number))
    rig.die()
    reads, real = [], FrameReader.try_read
    monkeypatch.setattr(FrameReader, "try_read", lambda self, position: reads.append(position) or real(self, position))
    rig.restart()
    assert len(reads) < 200
    assert rig.seal().counts.accepted == 510


def test_costly_snapshots_get_rarer_until_a_folder_moves(rig, monkeypatch):
    monkeypatch.setattr(loading, "SNAPSHOT_EVERY", 10)
    monkeypatch.setattr(loading, "_NODES_PER_STRETCH", 1)
    journal = rig.open().workspace.loader.real.journal
    for number in range(24):
        rig.submit((f"d/{number}", b""))
    assert journal.tail_length == 15
    rig.submit(Rename("d", "e"))
    assert journal.tail_length == 0


@pytest.mark.parametrize("names", [["a"], ["a", "b", "c"]])
def test_a_large_file_that_opens_and_cannot_be_read_is_named(rig, monkeypatch, names):
    for name in names:
        (rig.tree / name).write_bytes(name.encode() * 2 * hashing.LARGE_BYTES)

    def refusing(fd, status, real=hashing.hash_file):
        if status.st_ino == (rig.tree / "a").stat().st_ino:
            raise PermissionError
        return real(fd, status)

    monkeypatch.setattr(hashing, "hash_file", refusing)
    rig.worker.attach()
    findings = rig.worker.rescan(complete=True)
    assert findings.opaque == ["a"]
    assert {name: entry.type for name, entry in findings.listings[0].entries.items()} == {
        name: "opaque" if name == "a" else "file" for name in names
    }


@pytest.mark.parametrize("damage", [b"", b"rubbish" * 1000], ids=["empty", "rubbish"])
def test_the_index_and_the_stat_cache_are_rebuilt(rig, damage):
    (rig.tree / "old").write_bytes(b"old")
    first = rig.open().submit(("old", b"new"), id="once")
    rig.close()
    for name in ("index.sqlite", "stat-cache"):
        (rig.workspace.folder / name).write_bytes(damage)
    rig.restart()
    again = rig.submit(("old", b"new"), id="once")
    assert (again.record, again.replayed) == (first.record, True)
    assert gaps(rig.seal()) == {"stopped": []}


def test_the_hash_of_a_logs_standing_version_outlives_a_burst_of_others():
    standing = tails.remember(tails.hasher_of([b"one two"]), 7)
    tails.follow(Delta("0" * 64, 3, 7, [(3, b" two")], standing, True))
    for number in range(1000):
        tails.remember(tails.hasher_of([number.to_bytes(2)]), 2)
    assert tails.resume(standing, 7).hexdigest() == standing
