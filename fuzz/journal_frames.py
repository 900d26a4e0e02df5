"""A journal opens or is `Damaged`, and an audit of it ends with a list of problems."""

import zlib
from contextlib import closing
from functools import cache

from broker.protocol.operations import Mkdir, Rename
from fuzz.scratch import scratch_folder, scratch_rig
from journal.errors import Damaged
from journal.storage.archive import CONTENTS, FRAMES
from journal.storage.audit import Audit
from journal.storage.frames import START
from journal.storage.journal import Journal

_SEGMENT = "00000000.frames"


@cache
def _genuine():
    with scratch_rig() as rig:
        rig.open().submit(("a", b"new"), Mkdir("m"), id="first")
        rig.seal()
        rig.open().submit(Rename("d", "e"), id="second")
        return (rig.workspace.folder / FRAMES / _SEGMENT).read_bytes().rstrip(b"\0"), rig.home.log.keys


def seeds():
    return [_genuine()[0]]


def _with_checksums(data):
    """Else no changed frame would be read at all."""
    mended, at = bytearray(data), START
    while at + 9 <= len(data):
        end = at + 9 + int.from_bytes(data[at + 4 : at + 8])
        mended[at : at + 4] = zlib.crc32(data[at + 4 : end]).to_bytes(4)
        at = end
    return mended


def check(data):
    for segment in (data, _with_checksums(data)):
        with scratch_folder() as folder:
            for name in (FRAMES, CONTENTS):
                (folder / name).mkdir()
            (folder / FRAMES / _SEGMENT).write_bytes(segment)
            _open(folder)


def _open(folder):
    keys = _genuine()[1]
    try:
        journal = Journal(folder, keys)
    except Damaged:
        return
    with closing(journal):
        journal.resume()
        assert all(Audit(journal, keys.known).problems(journal.end))
