"""Whether an interval's bundle verifies. Nothing here takes the broker's word for that."""

import tempfile
from typing import Literal

from msgspec import Struct

from broker.protocol.requests import Pins
from journal import clock
from journal.errors import BadEvidence, Refused
from journal.log.heads import Trust
from journal.log.witnessing import Testimony
from journal.verify import Verified, expect, verify
from observer.admission.published import too_far_apart
from observer.cli.bundle_report import report_on, verdict_on
from observer.cli.report import Report
from observer.client.blocking import Client
from observer.client.core import Call


class Verification(Struct, frozen=True):
    """`unavailable` is for an interval that has no bundle, such as an open one."""

    state: Literal["valid", "incomplete", "unwitnessed", "unconnected", "refused", "unavailable"]
    has_own_pins: bool
    time: str
    # Why it is not valid, where the state alone does not say.
    problem: str = ""
    # As `observer verify` prints it.
    report: dict[str, list[str]] = {}
    witnesses: tuple[Testimony, ...] = ()


def _verified(client: Client, workspace: str, interval: str, trust: Trust, log_size: int) -> Verified:
    # A pinned head that is ahead of the log has no proof, and the verifier says what follows from that.
    since = [trust.head.size] if trust.head.size <= log_size else []
    with tempfile.TemporaryFile() as bundle:
        summary = client.export(bundle.write, workspace, interval, since=since)
        bundle.seek(0)
        verified = verify(bundle, trust)
    shown = summary.id, summary.before_root, summary.after_root, summary.counts, summary.gaps
    seal = verified.seal
    signed = seal.interval, verified.commitment.before_root, seal.after_root, seal.tally.counts, seal.tally.gaps
    expect("the broker's summary", signed, shown)
    return verified


def verification_of(workspace: str, given: Trust | None, client: Client, interval: str) -> Verification:
    pins = client.perform(Call(Pins(), Trust))
    trust, has_own_pins = given or pins, given is None
    try:
        verified = _verified(client, workspace, interval, trust, pins.head.size)
        report = report_on(verified, trust)
    except BadEvidence as error:
        return Verification("refused", has_own_pins, clock.now(), str(error), Report.of_fault(str(error))._asdict())
    except Refused as error:
        return Verification("unavailable", has_own_pins, clock.now(), str(error))
    report.not_checked.append("the lists and diffs on this page: they are the broker's account of the same records")
    verdict, lacking = verdict_on(verified, trust)
    problem = too_far_apart(verified.proof, trust) if verdict == "unconnected" else next(iter(lacking), "")
    return Verification(verdict, has_own_pins, clock.now(), problem, report._asdict(), verified.testimonies)
