"""Standard statements, which the broker builds from its own journal and signs. A client only names the interval."""

from collections.abc import Iterator
from functools import partial

from journal import clock
from journal.statements.audit_writer import audit_statements
from journal.statements.effect_writer import effect_statement
from journal.statements.envelope import enveloped
from journal.statements.window import Window
from journal.storage.archive import Archive
from journal.storage.frames import Kind
from journal.storage.logstore import LogStore
from journal.tree.tree import Source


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
