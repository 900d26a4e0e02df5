"""The reference verifiers and their corpora, and our own command in this process."""

import json
from base64 import b64decode
from contextlib import redirect_stdout
from importlib.resources import files
from io import BytesIO, TextIOWrapper

from agent_evidence_vectors import auditrecord, observedeffect

from journal.statements import audit, effect
from journal.statements.audit_reader import judge_audit_record
from journal.statements.effect_reader import judge_effect
from journal.statements.envelope import Received
from observer.cli.main import main


class Corpus:
    def __init__(self, name):
        self.folder = files("agent_evidence_vectors") / "corpora" / name
        self.manifest = json.loads((self.folder / "MANIFEST.json").read_text())
        self.members = self.manifest["vectors"]
        self.key = self.manifest["keys"]["observer"]["publicKey"]

    def path(self, member):
        return self.folder / member["file"]


def statement_in(envelope):
    return json.loads(b64decode(json.loads(envelope)["payload"]))


def verify(*arguments):
    """The exit status of `observer verify`, and its JSON."""
    with redirect_stdout(TextIOWrapper(BytesIO(), "utf-8")) as out:
        status = main(["verify", "--json", *map(str, arguments)])
    out.flush()
    return status, json.loads(out.buffer.getvalue())


def valid_effect(envelope, key, tier):
    """The predicate, once both readers find it valid at this tier."""
    report = observedeffect.verify(envelope, observedeffect.Policy(effect.PREDICATE_TYPE, key))
    assert (report.verdict, report.codes, report.derived_tier) == ("valid", [], tier)
    assert judge_effect(Received(envelope), [bytes.fromhex(key)]).effect.tier == tier
    return statement_in(envelope)["predicate"]


def valid_records(lines, key):
    for line in lines.splitlines():
        report = auditrecord.verify(line, auditrecord.Policy(audit.PREDICATE_TYPE, key))
        assert (report.verdict, report.codes, report.derived_tier) == ("valid", [], "voluntary")
        judge_audit_record(Received(line), [bytes.fromhex(key)])
    return [statement_in(line)["predicate"] for line in lines.splitlines()]


def decisions(records):
    return [(each["decision"]["reported"], each["decision"]["action"], each["agreement"]) for each in records]
