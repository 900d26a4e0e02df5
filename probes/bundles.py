"""Reading records and files out of a bundle that the verifier has accepted."""

from collections import defaultdict
from collections.abc import Sequence

from journal.bundle import Header, Piece
from journal.canonical import decode
from journal.errors import BadEvidence
from journal.paths import below
from journal.records import Record, Request
from journal.verify import Verified

# Header, commitment, seal and log proof.
_OPENING_LINES = 4


class Opened:
    """The first interval of a bundle. `lines` must be those that gave `verified`."""

    def __init__(self, verified: Verified, lines: Sequence[bytes]) -> None:
        self.commitment, self.seal = verified.commitment, verified.seal
        lines = [line.rstrip(b"\r\n") for line in lines]
        start = _OPENING_LINES + decode(lines[0].removeprefix(b"\xef\xbb\xbf"), Header, "the header").nodes
        end = start + self.seal.chain.length - self.commitment.chain.length
        self.records = [decode(line, Record, "a record") for line in lines[start:end]]
        self._pieces = lines[end:]

    def own_requests(self) -> list[tuple[int, Request]]:
        """Each with its record's number."""
        return [
            (record.seq, record.event)
            for record in self.records
            if isinstance(record.event, Request) and record.event.interval == self.commitment.interval
        ]

    def local(self, path: str) -> str | None:
        """A change's path as the interval's own workspace sees it."""
        return below(self.commitment.prefix, path) if self.commitment.prefix else path

    def written_files(self) -> dict[str, bytes]:
        """What the interval's own requests wrote. No signature covers whether contents are there, so all must be."""
        contents: defaultdict[str, list[bytes]] = defaultdict(list)
        for line in filter(None, self._pieces):
            piece = decode(line, Piece, "a content")
            contents[piece.sha256].append(piece.data)
        files = {}
        for change in (change for _, request in self.own_requests() for change in request.changes):
            if change.after and change.after.sha256:
                if change.after.sha256 not in contents:
                    raise BadEvidence(f"the bundle lacks the content of {change.path}: export it with --contents")
                files[self.local(change.destination) or ""] = b"".join(contents[change.after.sha256])
        return files
