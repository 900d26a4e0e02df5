"""Trees that a power cut can leave, and that recovery once got wrong. The campaign reaches them only now and then."""

import errno
import os
from hashlib import sha256

import pytest

from broker.keeper.recorder import IntervalRecorder
from broker.protocol.operations import Chmod, Mkdir, Rename, Write
from broker.seam import Intent
from broker.worker import apply
from journal.errors import OutcomeUnknown
from journal.storage.deltas import Delta
from tests.faults.machine import machine
from tests.faults.model import Attributes, Data, Names
from tests.faults.person import listing
from tests.faults.workload import abandon, start
from tests.support.rig import PEER, gaps


class Case:
    def __init__(self, disk):
        self.disk, self.top = disk, disk.folder / "work"
        (self.top / "d").mkdir()
        for path in ("a", "d/kept"):
            (self.top / path).write_text(f"old {path}")
        disk.settle()
        disk.kill(disk.history)
        self.rig = start(disk.folder).open()
        self.settle()

    def settle(self):
        self.disk.settle()
        self._synced = len(self.disk.history)

    def cut(self, *lost):
        """The state folder loses nothing, and the tree all of these kinds of event since `settle`."""
        disk = self.disk
        abandon(self.rig)
        disk.look()
        ours = {each.inode for each in disk.history if isinstance(each, Attributes) and each.volume == "work"}
        earlier = {each.inode for each in disk.history[: self._synced] if isinstance(each, Attributes)}

        def is_lost(event):
            in_tree = event.volume == "work" if isinstance(event, Names) else event[0] in ours & earlier
            return isinstance(event, lost) and in_tree

        disk.boots += 1
        disk.kill([*disk.history[: self._synced], *(e for e in disk.history[self._synced :] if not is_lost(e))])
        self.settle()

    def restart(self):
        interval, self.rig = self.rig.interval, start(self.disk.folder)
        self.rig.interval = interval
        return listing(self.top)


@pytest.fixture
def case():
    with machine() as disk:
        case = Case(disk)
        yield case
        abandon(case.rig)


def test_a_patch_whose_times_were_lost_is_no_outside_change(case):
    rig = case.rig
    delta = Delta(sha256(b"old a").hexdigest(), 5, 5, [(0, b"new")], sha256(b"new a").hexdigest())
    recorder = IntervalRecorder(rig.workspace, rig.workspace.open_intervals[rig.interval])
    assert recorder.submit([Intent(PEER, [Write("a")], [delta], promised=True)]) == [None]
    case.cut(Attributes)
    assert case.restart()["a"] == b"new a"
    assert list(gaps(case.rig.seal())) == ["crash"]


def test_a_write_comes_back_though_the_folder_that_a_person_made_for_it_is_lost(case):
    (case.top / "theirs").mkdir()
    case.rig.submit(("theirs/f", b"acknowledged"))
    case.cut(Names)
    assert case.restart()["theirs/f"] == b"acknowledged"


def test_a_lost_rename_is_redone_though_a_person_has_since_used_the_folder(case):
    case.rig.submit(Rename("a", "b"))
    case.cut(Names)
    (case.top / "unrelated").touch()
    assert case.restart() == {"b": b"old a", "d": None, "d/kept": b"old d/kept", "unrelated": b""}


def test_a_folder_is_moved_though_its_later_mode_is_all_that_landed(case):
    case.rig.submit(Rename("d", "e"), Mkdir("d"), Rename("d", "f"), Chmod("e", 0o750))
    case.cut(Names)
    assert case.restart() == {"a": b"old a", "e": None, "e/kept": b"old d/kept", "f": None}


def test_a_folder_that_a_person_moved_back_stays_there(case):
    case.rig.submit(Rename("d", "e"))
    (case.top / "e").rename(case.top / "d")
    case.rig.workspace.poll()
    case.cut()
    assert case.restart() == {"a": b"old a", "d": None, "d/kept": b"old d/kept"}


def test_a_swap_that_a_person_is_in_the_way_of_is_not_left_halfway(case):
    case.rig.submit(("e/f", b"e's"))
    case.settle()
    case.rig.submit(Rename("d", "swap"), Rename("e", "d"), Rename("swap", "e"))
    case.cut(Names)
    (case.top / "e" / "new").touch()
    assert listing(case.top).items() <= case.restart().items()


def test_files_come_back_into_a_folder_that_was_then_made_read_only(case):
    case.rig.submit(("d/f", b"acknowledged"), Chmod("d", 0o555))
    case.cut(Names)
    assert case.restart()["d/f"] == b"acknowledged"
    assert (case.top / "d").stat().st_mode & 0o777 == 0o555
    (case.top / "d").chmod(0o755)


def test_recovery_on_a_full_disk_waits_for_room_and_gives_up_nothing(case, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    case.rig.submit(("f", b"acknowledged"), ("g", b""))
    case.cut(Names, Data)
    with monkeypatch.context() as patch, pytest.raises(OutcomeUnknown, match="No space"):
        patch.setattr(apply, "write_all", full)
        case.restart()
    assert case.restart()["f"] == b"acknowledged"
