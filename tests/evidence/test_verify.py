import json
import sys
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

from broker.keeper import commit, plan
from broker.protocol.operations import Chmod, Link, Mkdir, Remove, Rename
from journal.entries import Change, Entry
from journal.errors import BadEvidence, ObserverError
from journal.intervals import Tally
from journal.log.heads import Trust
from journal.records import OUTSIDE, Baseline, Gap
from journal.rules import Rules
from journal.verify import verify
from observer.cli import second_core
from tests.support import reference

VECTORS = Path(__file__).parents[1] / "vectors"
FROZEN = (VECTORS / "bundle-v1.jsonl").read_bytes()
TRUST = msgspec.json.decode((VECTORS / "trust-v1.json").read_bytes(), type=Trust)


def in_another_process(before_root, nodes, _records):
    return second_core.elsewhere(before_root, nodes)


def test_a_replay_in_another_process_agrees_and_needs_every_node():
    lines = FROZEN.splitlines(keepends=True)
    assert verify(lines, TRUST, replaying=in_another_process) == verify(lines, TRUST)
    with pytest.raises(BadEvidence, match="lacks the node"):
        verify(lines, TRUST, replaying=lambda root, nodes, _: second_core.elsewhere(root, list(nodes)[1:]))


def test_a_replay_whose_process_says_nothing_is_no_success(monkeypatch):
    monkeypatch.setattr(sys, "executable", "/bin/true")
    with pytest.raises(ObserverError, match="ended without an answer"):
        verify(FROZEN.splitlines(), TRUST, replaying=in_another_process)


def test_the_frozen_bundle_verifies_here_and_by_the_format_page():
    verified = verify(FROZEN.splitlines(keepends=True), TRUST)
    _, records, seal = reference.check_signatures_and_chain(FROZEN, TRUST.keys[0])
    assert verified.seal.after_root == seal["after_root"] == records[-1]["root"]
    assert verified.meets_pinned_head
    ops = {change["op"] for record in records for change in record["event"].get("changes", ())}
    assert ops == {"write", "remove", "rename", "mkdir", "link", "chmod"}


@pytest.mark.parametrize("case", json.loads((VECTORS / "roots-v1.json").read_text()), ids=lambda case: case["name"])
def test_the_frozen_roots(rig, case):
    for path, entry in case["entries"].items():
        place = rig.tree / path
        if "target" in entry:
            place.symlink_to(entry["target"])
            continue
        place.write_text(entry["text"]) if "text" in entry else place.mkdir()
        place.chmod(int(entry["mode"], 8))
    assert rig.open().seal().before_root == case["root"]


def test_no_byte_of_a_bundle_can_change():
    for at in range(0, len(FROZEN), 3):
        spoiled = FROZEN[:at] + bytes([FROZEN[at] ^ 1]) + FROZEN[at + 1 :]
        with pytest.raises(BadEvidence):
            verify(spoiled.splitlines(keepends=True), TRUST)


def test_no_line_of_a_bundle_can_be_dropped_or_repeated():
    lines = FROZEN.splitlines(keepends=True)
    for at in range(len(lines)):
        for spoiled in (lines[:at], lines[:at] + lines[at + 1 :], lines[: at + 1] + lines[at:]):
            with pytest.raises(BadEvidence):
                verify(spoiled, TRUST)


def test_a_bundle_saved_with_a_bom_and_crlf_verifies():
    saved = b"\xef\xbb\xbf" + FROZEN.replace(b"\n", b"\r\n") + b"\r\n"
    assert verify(saved.splitlines(keepends=True), TRUST).seal.status == "complete"


def test_a_later_version_is_named():
    with pytest.raises(BadEvidence, match="format version 2"):
        verify(FROZEN.replace(b'"version":1', b'"version":2,"new":0', 1).splitlines(), TRUST)


def test_contents_travel_on_request_only(rig):
    (rig.tree / "a").write_bytes(b"the old bytes")
    (rig.tree / "untouched-name").write_bytes(b"")
    rig.open().submit(
        ("a", b"x" * 3_000_000), Mkdir("d"), Link("l", "a"), Chmod("a", 0o600), Rename("a", "d/a"), Remove("l")
    )
    rig.seal()
    plain, full = rig.bundle(), rig.bundle(contents=True)
    assert b"untouched-name" not in b"".join(full)
    assert sum(map(len, plain)) < 10_000
    assert [verify(lines, rig.home.log.trust()).contents for lines in (plain, full)] == [0, 2]


class TestAKeyHolderWhoLies:
    """Each of these bundles is properly signed and chained. Only redoing its changes shows the lie."""

    def refused(self, rig, why):
        rig.workspace.seal(rig.interval)
        with pytest.raises(BadEvidence, match=why):
            verify(rig.bundle(), rig.home.log.trust())
        with pytest.raises(BadEvidence, match=why):
            verify(rig.bundle(), rig.home.log.trust(), replaying=in_another_process)

    def test_a_change_that_no_record_names(self, rig):
        real = rig.open().workspace.loader.real
        (rig.tree / "smuggled").mkdir()
        rig.worker.rescan(complete=False)
        smuggled = real.journal.tree.apply(Change("mkdir", "smuggled", None, Entry("folder", 0o755)))
        real.gap(Gap("events-lost"), smuggled)
        self.refused(rig, "record 0: the root should be")

    def test_a_change_outside_the_scope(self, rig, monkeypatch):
        with monkeypatch.context() as lax:
            lax.setattr(Rules, "_check_path", lambda *_: None)
            rig.open(scope=("src",)).submit(("other", b""))
        self.refused(rig, "outside the scope")

    def test_a_change_over_the_quota(self, rig, monkeypatch):
        monkeypatch.setattr(commit, "Plan", lambda tree, rules, _, *rest: plan.Plan(tree, rules, Tally(), *rest))
        rig.open(max_bytes=5).submit(("a", b"1234"))
        rig.submit(("b", b"1234"))
        self.refused(rig, "over the interval's limit")

    def test_a_gap_left_out_of_the_seal(self, rig):
        real = rig.open().workspace.loader.real
        real.gap(Gap("crash"))
        real.journal.intervals[rig.interval].tally.gaps.clear()
        self.refused(rig, "the seal's tally")

    def test_a_baseline_that_swaps_the_tree(self, rig):
        journal = rig.open().workspace.loader.real.journal
        journal.record("2027-01-01T00:00:00.000000Z", OUTSIDE, Baseline(), journal.tree)
        self.refused(rig, "baseline")

    def test_a_log_that_forked(self, rig):
        rig.open().seal()
        trust = rig.home.log.trust()
        forked = replace(trust, head=replace(trust.head, root="0" * 64, peaks=(), recent=()))
        with pytest.raises(BadEvidence, match="forked"):
            verify(rig.bundle(), forked)
