"""A sealed interval as statements and receipts see it: absolute paths, and a root after every change."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Literal, NamedTuple

import msgspec

from journal.canonical import decode
from journal.chain import Chain
from journal.errors import BadEvidence
from journal.intervals import LIMITS_OF_CLAIM, Commitment, Seal
from journal.paths import below, join
from journal.records import Connection, Gap, Record
from journal.signatures import Signed, open_signed
from journal.tree.tree import Source, Tree

GLOB_CHARACTERS = re.compile(r"[*?\[\]{}!]")
# I-JSON forbids these, and a name may hold them.
_NONCHARACTERS = re.compile(
    "[\ufdd0-\ufdef{}]".format("".join(chr(plane << 16 | low) for plane in range(17) for low in (0xFFFE, 0xFFFF)))
)
_decode_record = msgspec.json.Decoder(Record).decode


class Step(NamedTuple):
    """One path's change, between two roots of the whole tree."""

    path: str
    before: str
    after: str


def _escaped(found: re.Match[str]) -> str:
    return "".join(f"\0{byte:02x}" for byte in found[0].encode())


def portable(text: str) -> str:
    return text if text.isascii() else _NONCHARACTERS.sub(_escaped, text)


def endpoint(connection: Connection) -> str:
    host = f"[{connection.host}]" if ":" in connection.host else connection.host
    return portable(f"tcp://{host}:{connection.port}")


class Window:
    """`records` gives the window's records anew at each call, and `source` the nodes of its before-tree."""

    def __init__(
        self,
        commitment: Signed,
        seal: Signed,
        keys: Mapping[str, bytes],
        records: Callable[[], Iterable[bytes]],
        source: Source,
    ) -> None:
        self.commitment = decode(open_signed("commitment", commitment, keys), Commitment, "the commitment")
        self.seal = decode(open_signed("seal", seal, keys), Seal, "the seal")
        self.committing_key = commitment.key
        self._records, self._source = records, source
        # The roots are those of the chain's tree, so that is the scope, also for a workspace that joined it.
        self._top = self.commitment.authority.workspace.removesuffix(self.commitment.prefix).rstrip("/")
        self.scope = portable(GLOB_CHARACTERS.sub(_escaped, self._top)) + "/"

    @property
    def vantage(self) -> Literal["below-observed", "peer"]:
        """A client that is not confined could go around the broker."""
        return "below-observed" if self.commitment.confinement else "peer"

    @property
    def limits(self) -> list[str]:
        return [LIMITS_OF_CLAIM.get(limit, limit) for limit in self.seal.does_not_assert]

    @property
    def scratch(self) -> list[str]:
        """The folders in the scope where the agent wrote unobserved."""
        launch = self.commitment.authority.launch
        inside = (below(self._top + "/", place) for place in (launch.scratch if launch else ()))
        return [self.absolute(path) for path in inside if path]

    def absolute(self, path: str) -> str:
        return self.scope if path == "." else self.scope + portable(path)

    def asked(self, path: str) -> str:
        """Of a path in a client's own words."""
        return portable(path) if path.startswith("/") else self.absolute(join(self.commitment.prefix, path))

    def unapplied(self) -> set[int | None]:
        """The accepted records that never reached the real tree. This pass also shows that all are the sealed ones."""
        gaps = (record.event for record in self.records() if isinstance(record.event, Gap))
        return {gap.record for gap in gaps if gap.reason == "unapplied"}

    def records(self) -> Iterator[Record]:
        """Raises after the last one unless they are the sealed ones. Nothing may be signed before that."""
        start = self.commitment.chain
        chain = Chain(start.id, start.length, start.hash)
        for data in self._records():
            chain.follow(record := _decode_record(data), data)
            yield record
        if chain.head != self.seal.chain:
            raise BadEvidence(f"the records of interval {self.seal.interval} are not the sealed ones")

    def steps(self) -> Iterator[tuple[Record, list[Step]]]:
        """A record has one root for all its changes, so they are redone to find the roots between."""
        tree, root = Tree.at(self.commitment.before_root, self._source), self.commitment.before_root
        for record in self.records():
            steps = []
            for change in record.changes:
                tree = tree.apply(change)
                # A rename has two paths. The second leaves the root as the first made it.
                for path in change.paths:
                    steps.append(Step(self.absolute(path), root, root := tree.root))
            yield record, steps
