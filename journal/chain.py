"""The links between records: one chain for the workspace, and one within it for each actor."""

from hashlib import sha256

import msgspec

from journal.canonical import Count, Digest, Document, Identifier, domain
from journal.errors import BadEvidence
from journal.records import Event, Record

_RECORD = domain("record")


class ChainHead(Document, frozen=True):
    """A chain after `length` records. The empty chain's `hash` is made from its id."""

    id: Identifier
    length: Count
    hash: Digest


class Chain(msgspec.Struct):
    id: str
    length: int
    hash: str
    actors: dict[str, str] = {}

    @property
    def head(self) -> ChainHead:
        return ChainHead(self.id, self.length, self.hash)

    def next_record(self, time: str, actor: str, root: str, event: Event) -> Record:
        return Record(self.length, self.hash, time, actor, self.actors.get(actor), root, event)

    def follow(self, record: Record, data: bytes) -> None:
        """Take `record`, whose bytes are `data`, as the next one."""
        if record.seq != self.length:
            raise BadEvidence(f"expected record {self.length}, found record {record.seq}")
        if record.prev != self.hash:
            raise BadEvidence(f"record {record.seq} links to {record.prev}, but the one before it is {self.hash}")
        # An actor's first record in a window may link to one that the window does not show.
        if record.actor_prev != self.actors.get(record.actor, record.actor_prev):
            raise BadEvidence(f"record {record.seq} does not link to the previous record of {record.actor}")
        self.length += 1
        self.hash = self.actors[record.actor] = sha256(_RECORD + data).hexdigest()
