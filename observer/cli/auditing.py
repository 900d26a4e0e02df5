"""`observer audit`."""

from argparse import Namespace

from msgspec.structs import asdict

from journal import clock
from journal.bundle_files import lines_in
from journal.canonical import in_seconds
from journal.files import read_json
from journal.log.heads import Head, Trust
from journal.verify import verify
from observer.admission import auditing, published
from observer.admission.api import Gate
from observer.cli import output
from observer.cli.exits import REFUSED, YES
from observer.cli.output import plural


def audit(arguments: Namespace) -> int:
    gate = Gate(arguments.store) if arguments.store else None
    trust = gate.pins() if gate else read_json(arguments.trust, Trust, "trust file")
    shown = {admission.interval for admission in gate.admissions()} if gate else set()
    proofs = [part for bundle in arguments.bundles for part in verify(lines_in(bundle), trust).parts]
    # Before the log is read, which only grows meanwhile.
    witnessed = [head for source in arguments.witness or () for head in published.witnessed_heads(source, trust)]
    heads = [*(part.proof.head for part in proofs), *(Head(head.size, head.root) for head in witnessed)]
    unchecked = [] if witnessed else ["that this is the latest log. Give --witness to hold it to a witness's head"]
    found = auditing.audit(
        arguments.log, trust, shown | {part.seal.interval for part in proofs}, heads, arguments.since
    )
    lacking = len(found.never_sealed) + len(found.never_shown)
    output.report(
        arguments.json,
        {
            "verdict": "withheld" if lacking else "whole",
            **asdict(found),
            "witnessed": witnessed,
            "not_checked": unchecked,
        },
        f"the log of size {found.size} extends the pinned head of size {trust.head.size}",
        *(
            f"it extends the size {head.size} that {head.witness} cosigned at {in_seconds(clock.at(head.time * 10**9))}"
            for head in witnessed
        ),
        *(f"not checked: {what}" for what in unchecked),
        *(f"never sealed  {interval}" for interval in found.never_sealed),
        *(f"never shown   {interval}" for interval in found.never_shown),
        f"{found.intervals - lacking} of {plural(found.intervals, 'interval')} shown",
    )
    return REFUSED if lacking else YES
