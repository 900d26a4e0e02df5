"""Standard statements, which the broker builds from its own journal and signs. A client only names the interval."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

from journal import clock
from journal.errors import Refused
from journal.receipts.deeds import Teller
from journal.receipts.shapes import MAX_RECEIPTS
from journal.receipts.writer import chain_lines
from journal.statements.audit_writer import audit_statements
from journal.statements.effect_writer import effect_statement
from journal.statements.envelope import enveloped
from journal.statements.window import Window
from journal.storage.archive import Archive
from journal.storage.frames import Kind
from journal.storage.history import History
from journal.storage.logstore import LogStore
from journal.tree.tree import Source


class Stored(NamedTuple):
    """An interval, its journal's folder, and how far that can be read."""

    interval: str
    folder: Path
    end: int


def _window(archive: Archive, interval: str, end: int, log: LogStore) -> Window:
    commitment, seal = archive.signed(Kind.COMMITMENT, interval), archive.signed(Kind.SEAL, interval)
    assert commitment and seal
    return Window(commitment, seal, log.keys.known, partial(archive.window, interval, end), Source(archive.node))


def observed_effect(archive: Archive, interval: str, end: int, log: LogStore) -> Iterator[bytes]:
    signer = log.keys.signer
    yield from enveloped(effect_statement(_window(archive, interval, end, log), signer.id, clock.now()), signer)


def audit_records(archive: Archive, interval: str, end: int, log: LogStore) -> Iterator[bytes]:
    signer = log.keys.signer
    for payload in audit_statements(_window(archive, interval, end, log), log.origin, clock.now()):
        yield from enveloped(payload, signer)


def receipts(agents: Sequence[Sequence[Stored]], log: LogStore) -> Iterator[bytes]:
    """One chain for each agent, from all its intervals."""
    signer, now, count = log.keys.signer, clock.now(), 0
    started = {parts[0].interval for parts in agents}
    for parts in agents:
        with ExitStack() as stack:
            for line in chain_lines([_teller(part, started, log, stack) for part in parts], signer, now):
                if (count := count + 1) > MAX_RECEIPTS:
                    raise Refused(f"a file holds at most {MAX_RECEIPTS:,} receipts: export the bundle")
                yield line


def _teller(part: Stored, started: Collection[str], log: LogStore, stack: ExitStack) -> Teller:
    archive = stack.enter_context(closing(Archive.for_reading(part.folder)))
    return Teller(_window(archive, part.interval, part.end, log), History(archive, part.end).records, started)
