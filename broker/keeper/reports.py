"""What `show`, `log` and `export` get from a journal."""

from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from functools import cache
from posixpath import relpath

from msgspec.structs import replace

from broker.protocol.replies import Row, Summary
from isolation.destinations import join_host
from journal.bundle import contents_named, write_bundle
from journal.coverage import coverage_of, verdict_of_all
from journal.entries import Change
from journal.errors import Refused
from journal.intervals import Commitment
from journal.log.heads import LogProof
from journal.records import OUTSIDE, Baseline, Connection, Delegation, Gap, Granting, Reads, Record, Request
from journal.storage.archive import Archive, commitment_in, decode_record, pieces, seal_in
from journal.storage.frames import Kind
from journal.storage.journal import Journal
from journal.tree.excerpt import make_excerpt


def summarize(journal: Journal, interval: str) -> Summary:
    signed_commitment, signed_seal = journal.signed(Kind.COMMITMENT, interval), journal.signed(Kind.SEAL, interval)
    if signed_commitment is None:
        raise Refused(f"interval {interval} belongs to a chain that was retired")
    commitment = commitment_in(signed_commitment)
    seal = seal_in(signed_seal) if signed_seal else None
    tally = seal.tally if seal else deepcopy(journal.intervals[interval].tally)
    coverage = coverage_of(commitment, tally)
    return Summary(
        id=interval,
        workspace=commitment.authority.workspace,
        name=commitment.authority.name,
        actor=commitment.actor,
        status=seal.status if seal else "open",
        opened=commitment.time,
        sealed=seal.time if seal else None,
        before_root=commitment.before_root,
        after_root=seal.after_root if seal else None,
        counts=tally.counts,
        gaps=tally.gaps,
        other_actors=tally.other_actors,
        authority=commitment.authority,
        confinement=commitment.confinement,
        custody=commitment.custody,
        does_not_assert=commitment.limits_of_claim,
        coverage=coverage,
        verdict=coverage.verdict if seal else verdict_of_all([coverage.verdict, "not_established"]),
        versions_read=tally.reads,
        connections_made=tally.connections,
        connections_refused=tally.refused_connections,
        run=commitment.run,
    )


def rows(archive: Archive, interval: str, end: int, *, reads: bool = True) -> Iterator[Row]:
    """An interval's window, with paths as its own workspace sees them."""

    @cache
    def commitment_of(other: str) -> Commitment:
        signed = archive.signed(Kind.COMMITMENT, other)
        assert signed
        return commitment_in(signed)

    records = map(decode_record, archive.window(interval, end))
    found = rows_of(records, commitment_of, commitment_of(interval).prefix, interval, reads=reads)
    return (_with_losses(row, archive) for row in found) if archive.has_dropped() else found


def _with_losses(row: Row, archive: Archive) -> Row:
    gone, replaced = (sha256 and archive.why_gone(sha256) for sha256 in (row.sha256, row.replaced))
    return replace(row, gone=str(gone) if gone else None, replaced_gone=str(replaced) if replaced else None)


def rows_of(
    records: Iterable[Record],
    commitment_of: Callable[[str], Commitment],
    prefix: str,
    interval: str | None = None,
    *,
    reads: bool = True,
) -> Iterator[Row]:
    """With an `interval`, other intervals' reads, connections and own gaps are left out."""

    def local(path: str) -> str:
        return relpath("/" + path, "/" + prefix) if prefix and path else path

    for record in records:
        event = record.event
        if isinstance(event, Request):
            yield from _request_rows(record, event, commitment_of(event.interval).authority.name, local)
        elif isinstance(event, Granting):
            op, outcome = ("grant", "issued") if event.terms else ("revoke", "revoked")
            yield Row(
                record.seq,
                record.time,
                op,
                "",
                outcome,
                f"uid {event.peer.uid}",
                record.actor,
                to=event.grant,
                peer=event.peer,
            )
        elif isinstance(event, Baseline) or (interval and event.interval not in (None, interval)):
            continue
        elif isinstance(event, Gap):
            yield from _gap_rows(record, event, local)
        elif isinstance(event, Delegation):
            agent = commitment_of(event.interval).authority.name
            base = Row(record.seq, record.time, "delegate", "", "allowed", agent, record.actor, peer=event.peer)
            yield replace(base, to=event.delegate, detail=event.name, interval=event.interval)
        elif reads or isinstance(event, Connection):
            agent = commitment_of(event.interval).authority.name
            base = Row(record.seq, record.time, "read", "", "accepted", agent, record.actor)
            if isinstance(event, Reads):
                yield from (replace(base, path=local(path), sha256=sha, peer=event.peer) for path, sha in event.files)
            else:
                place, address = join_host(event.host, event.port), event.address or None
                yield replace(
                    base, op="connect", path=place, outcome=event.outcome, to=address, detail=event.detail or None
                )


def _request_rows(record: Record, request: Request, agent: str, local: Callable[[str], str]) -> list[Row]:
    base = Row(
        record.seq,
        record.time,
        "request",
        "",
        request.outcome,
        agent,
        record.actor,
        reason=request.reason or None,
        detail=request.detail or None,
        interval=request.interval,
        peer=request.peer,
        under=request.under or None,
    )
    asked = [replace(base, op=a.op, path=a.path, to=a.to or None, sha256=a.sha256) for a in request.asked]
    made = [_change_row(base, change, local) for change in request.changes] or asked or [base]
    if races := {local(race.path): replace(race, path=local(race.path)) for race in request.races}:
        made = [replace(row, race=races.get(row.to or "") or races.get(row.path)) for row in made]
    first, *rest = made
    return [replace(first, reverses=request.reverses) if request.reverses else first, *rest]


def _gap_rows(record: Record, gap: Gap, local: Callable[[str], str]) -> list[Row]:
    base = Row(
        record.seq,
        record.time,
        "gap",
        "",
        "gap",
        OUTSIDE,
        OUTSIDE,
        reason=gap.reason,
        detail=gap.detail or None,
        since=gap.since,
    )
    changed = [_change_row(replace(base, outcome=OUTSIDE), change, local) for change in gap.changes]
    named = [replace(base, path=local(path), replaced=gap.saved.sha256 if gap.saved else None) for path in gap.paths]
    return changed + named or [base]


def _change_row(base: Row, change: Change, local: Callable[[str], str]) -> Row:
    after = change.after
    return replace(
        base,
        op=change.op,
        path=local(change.path),
        to=local(change.to) or None,
        sha256=after.sha256 if after else None,
        size=after.size if after and after.sha256 else None,
        mode=f"{after.mode:o}" if after and after.type != "link" else None,
        target=after.target if after and after.target else None,
        replaced=change.before.sha256 if change.before else None,
        type=after.type if after else None,
        was=change.before.type if change.before else None,
        was_mode=f"{change.before.mode:o}" if change.before and change.before.type != "link" else None,
    )


def bundle(archive: Archive, interval: str, end: int, proof: LogProof, *, contents: bool) -> Iterator[bytes]:
    commitment, seal = archive.signed(Kind.COMMITMENT, interval), archive.signed(Kind.SEAL, interval)
    assert commitment and seal
    named: dict[str, None] = {}

    def changes() -> Iterator[Change]:
        for record in map(decode_record, archive.window(interval, end)):
            named.update(dict.fromkeys(contents_named(record) if contents else ()))
            yield from record.changes

    nodes = make_excerpt(commitment_in(commitment).before_root, changes(), archive.node)

    def stored_pieces(sha256: str) -> Iterator[bytes]:
        yield from pieces(archive.content(sha256) or b"")

    # What an outside change wrote or replaced is known by its digest only.
    stored = [(sha256, stored_pieces(sha256)) for sha256 in named if archive.has_content(sha256)]
    parent = commitment_in(commitment).authority.parent
    signed_parent = archive.signed(Kind.COMMITMENT, parent.interval) if parent else None
    yield from write_bundle(commitment, seal, proof, nodes, archive.window(interval, end), stored, signed_parent)
