"""A long history for a broker that is not running, written without a sync for each leaf."""

from msgspec import msgpack

from journal.canonical import encode
from journal.log import merkle
from journal.log.heads import Leaf
from journal.storage.catalogue import Logged
from journal.storage.frames import START, FrameWriter, Kind


def lengthen(home, intervals):
    frames, peaks, size = FrameWriter(home / "log/leaves"), [], 0
    for _, kind, payload in frames.intact(START):
        if kind == Kind.LEAF:
            merkle.push(peaks, size, msgpack.decode(payload, type=Logged).subtrees[0])
            size += 1
    frames.resume(frames.committed_end(START))
    for number in range(size, size + 2 * intervals):
        is_seal = (number - size) % 2
        leaf = Leaf("seal" if is_seal else "commitment", f"{number - is_seal:032x}", "0" * 64)
        subtrees = merkle.push(peaks, number, merkle.leaf_hash(encode(leaf)))
        frames.add(Kind.LEAF, msgpack.encode(Logged(leaf, number, "/elsewhere", "/elsewhere", subtrees)))
        if number % 10_000 == 0:
            frames.commit(b"")
    frames.commit(b"")
    frames.close()
