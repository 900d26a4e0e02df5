"""Statements from the real keeper, on a clock that the test sets."""

from contextlib import closing

import pytest

from broker.keeper import statements
from broker.keeper.opening import Opening
from broker.protocol.operations import Rename
from broker.protocol.requests import Open
from journal import clock
from journal.authority import Launch, Policy
from journal.canonical import encode
from journal.errors import BadEvidence, Denied, Refused
from journal.intervals import Confinement
from journal.paths import spell
from journal.records import Connection, Gap, Reads
from journal.statements import effect_writer
from journal.statements.envelope import enveloped
from journal.storage.archive import Archive
from tests.statements.judges import decisions, statement_in, valid_effect, valid_records, verify
from tests.support.reference import root_of
from tests.support.rig import PEER, Rig

SHA = "a" * 64


def time_of(seconds):
    return f"2027-01-01T00:00:{seconds:09.6f}Z"


class Stage(Rig):
    now = 0.5

    def begin(self, *, confined=True, inside="", scratch=(), **limits):
        """Committed at 0.5 s. What follows happens at 1.5 s, unless the test says otherwise."""
        launch = Launch("view", "none", SHA, scratch=scratch) if confined else None
        request = Open(str(self.tree / inside), policy=Policy(**limits), launch=launch)
        inspect = (lambda _: Confinement(("user",), "none", "view", "none")) if confined else None
        self.now = 0.5
        self.interval = self.workspace.open(Opening(request, PEER, inspect=inspect)).id
        self.now = 1.5
        return self.interval

    def end(self, at=9.5):
        self.now = at
        self.workspace.seal(self.interval)

    def gap(self, *arguments, **fields):
        with self.workspace.loaded() as real:
            real.gap(Gap(*arguments, **fields))

    @property
    def key(self):
        return self.home.log.keys.signer.public.hex()

    def export(self, write=statements.observed_effect):
        _, end = self.workspace.describe([])
        with closing(Archive.for_reading(self.workspace.folder)) as archive:
            return b"".join(write(archive, self.interval, end, self.home.log))

    def effect(self, tier):
        return valid_effect(self.export(), self.key, tier)

    def records(self):
        return valid_records(self.export(statements.audit_records), self.key)

    def paths(self, rows):
        return [row["path"].removeprefix(f"{self.tree}/") for row in rows]


@pytest.fixture
def stage(tmp_path, monkeypatch, request):
    (folder := tmp_path / getattr(request, "param", "plain")).mkdir()
    stage = Stage(folder)
    monkeypatch.setattr(clock, "now", lambda: time_of(stage.now))
    yield stage
    stage.close()


def test_each_row_of_a_batch_has_the_true_root_after_it(stage):
    stage.begin()
    stage.submit(("a", b"1"), ("b", b"2"), Rename("a", "c"))
    stage.end()
    rows = stage.effect("authoritative")["writes"]
    assert stage.paths(rows) == ["a", "b", "a", "c"]
    roots = [root_of(stage.tree)] * 2
    (stage.tree / "c").rename(stage.tree / "a")
    roots.insert(0, root_of(stage.tree))
    (stage.tree / "b").unlink()
    assert [row["postStateDigest"] for row in rows] == [root_of(stage.tree), *roots]


@pytest.mark.parametrize(("written", "sealed"), [(0.999999, 5.0), (1.0, 1.999999), (0.2, 5.0)])
def test_no_time_is_invented(stage, written, sealed):
    stage.begin()
    stage.now = written
    stage.submit(("a", b""))
    stage.end(sealed)
    with pytest.raises(Refused, match="--attest"):
        stage.export()
    assert len(stage.records()) == 1


def test_two_ticks_are_enough(stage):
    stage.begin()
    stage.now = 1.0
    stage.submit(("a", b""))
    stage.end(2.0)
    effect = stage.effect("authoritative")
    times = (
        effect["observation"]["priorCommitment"]["committedAt"],
        *map(effect["interval"].get, ("openedAt", "sealedAt")),
    )
    assert times == tuple(f"2027-01-01T00:00:0{second}Z" for second in range(3))
    stage.now = 1.9
    with pytest.raises(Refused, match="clock"):
        stage.export()


@pytest.mark.parametrize(("written", "has_commitment"), [(0.6, False), (1.5, True)])
def test_a_peer_carries_its_commitment_where_the_times_allow(stage, written, has_commitment):
    stage.begin(confined=False)
    stage.now = written
    stage.submit(("a", b""))
    stage.end()
    observation = stage.effect("voluntary")["observation"]
    assert (observation["vantage"], "priorCommitment" in observation) == ("peer", has_commitment)


def test_a_peer_within_one_second_has_no_statement(stage):
    stage.begin(confined=False)
    stage.end(0.9)
    with pytest.raises(Refused, match="second"):
        stage.export()


def test_an_outside_change_while_the_run_waits_is_disclosed(stage):
    stage.begin()
    stage.now = 0.7
    (stage.tree / "theirs").write_text("")
    stage.workspace.poll()
    stage.end()
    effect = stage.effect("voluntary")
    assert effect["observation"]["coverage"]["gaps"] == [f"{stage.tree}/theirs"]
    assert any("openedAt" in limit for limit in effect["doesNotAssert"])


def test_a_run_that_was_only_denied_has_audit_records_alone(stage):
    stage.begin(scope=("src",))
    stage.submit(("../up", b""))
    stage.submit(("a", b""), ("/etc/b", b""))
    stage.end()
    with pytest.raises(Refused, match=r"nothing was read or written.*audit-record"):
        stage.export()
    assert decisions(stage.records()) == [("deny", "write", "agree")] * 2


def test_a_read_is_enough_and_names_the_root_of_its_time(stage):
    stage.begin()
    stage.workspace.commit([Reads(stage.interval, PEER, (("a", SHA),))])
    stage.end()
    effect = stage.effect("authoritative")
    assert (effect["mutation"], effect["reads"][0]["preStateDigest"]) == ("none", root_of(stage.tree))


def test_a_nested_workspace_shows_others_writes_as_gaps(stage):
    (stage.tree / "inner").mkdir()
    outer, inner = stage.begin(confined=False), stage.begin(inside="inner", deny=("no",))
    stage.submit(("mine", b""))
    stage.submit(("no", b""))
    stage.interval = outer
    stage.submit(("theirs", b""))
    stage.interval = inner
    stage.end()
    effect = stage.effect("voluntary")
    assert (effect["pathScope"], stage.paths(effect["writes"])) == ([f"{stage.tree}/"], ["inner/mine", "theirs"])
    assert effect["observation"]["coverage"]["gaps"] == [f"{stage.tree}/theirs"]
    assert [each["resource"]["id"] for each in stage.records()] == [f"{stage.tree}/inner/{n}" for n in ("mine", "no")]


@pytest.mark.parametrize("stage", ["[id]!"], indirect=True)
def test_odd_names_are_escaped(stage):
    stage.begin()
    stage.submit((spell(b"caf\xe9"), b""), ("[é]\n\uffff", b""))
    stage.end()
    effect = stage.effect("authoritative")
    (scope,) = effect["pathScope"]
    assert scope.endswith("/\x005bid\x005d\x0021/work/")
    assert [row["path"] for row in effect["writes"]] == [f"{scope}caf\0e9", f"{scope}[é]\n\0ef\0bf\0bf"]
    assert len(stage.records()) == 1


def test_a_scratch_folder_in_the_workspace_is_a_gap(stage):
    stage.begin(scratch=(f"{stage.tree}/build", f"{stage.tree}-other"))
    stage.submit(("a", b""))
    stage.end()
    assert stage.effect("voluntary")["observation"]["coverage"]["gaps"] == [f"{stage.tree}/build"]


def test_spans_are_rounded_outwards_joined_and_kept_inside(stage):
    stage.begin()
    for since, stage.now in ((0.6, 0.7), (4.2, 4.4), (5.1, 5.2), (9.1, 9.2)):
        stage.gap("stalled", since=time_of(since))
    stage.end()
    spans = stage.effect("voluntary")["observation"]["coverage"]["unobservedIntervals"]
    assert [(int(span["from"][17:19]), int(span["to"][17:19])) for span in spans] == [(1, 2), (4, 6), (8, 9)]


def test_a_write_that_was_taken_back_is_not_said_to_have_occurred(stage):
    stage.begin()
    stage.gap("unapplied", interval=stage.interval, record=stage.submit(("a", b"")).record)
    stage.end()
    assert "unapplied" in stage.effect("voluntary")["observation"]["coverage"]["notEstablished"]
    (record,) = stage.records()
    assert (record["agreement"], record["observation"]["coverage"]["scopeComplete"]) == ("indeterminate", False)


def test_each_decision_has_a_record(stage):
    stage.begin(deny=("no",))
    for path in ("d/a", "d/a", "no"):
        stage.submit((path, b""), id=path)
    dropped = stage.submission()
    dropped.dropped, dropped.rejection = True, Denied("malformed", "cut short")
    stage.workspace.commit([dropped, Connection(stage.interval, "::1", 443, "refused")])
    stage.end()
    records = stage.records()
    assert decisions(records) == [
        ("permit", "mkdir+write", "agree"),
        ("permit", "write", "not-exercised"),
        ("deny", "write", "agree"),
        ("deny", "connect", "agree"),
    ]
    assert (records[1]["decision"]["operationKey"], records[3]["resource"]["id"]) == ("d/a", "tcp://[::1]:443")


@pytest.mark.parametrize(
    "edit",
    [
        lambda record: record["decision"].update(reported="deny"),
        lambda record: record["decision"].update(action="remove"),
        lambda record: record["resource"].update(binding="not-bindable"),
        lambda record: record["effect"].update(observed="none") or record.update(agreement="not-exercised"),
        lambda record: record["effect"].update(pathScope=["/elsewhere"]),
        lambda record: record["effect"]["pathScope"].append("/*"),
        lambda record: record["effect"]["interval"].update(beforeRoot=SHA),
        lambda record: record["effect"]["interval"].update(afterRoot=SHA),
        lambda record: record["posture"].update(observed="allowlist"),
        lambda record: record["observation"]["coverage"].update(gaps=record["effect"]["pathScope"]),
    ],
)
def test_a_signed_audit_record_that_contradicts_itself_is_malformed(stage, tmp_path, edit):
    stage.begin()
    stage.submit(("a", b""))
    stage.end()
    statement = statement_in(good := stage.export(statements.audit_records))
    edit(statement["predicate"])
    (tmp_path / "file").write_bytes(b"".join((good, *enveloped(encode(statement), stage.home.log.keys.signer))))
    _, result = verify(tmp_path / "file", "--key", stage.key)
    assert (result["verdict"], result["blocks"][0][:15]) == ("malformed", "audit record 2:")


@pytest.mark.parametrize("confined", [True, False])
def test_after_a_rotation_only_what_needs_no_commitment_is_signed(stage, confined):
    stage.begin(confined=confined)
    stage.submit(("a", b""))
    stage.end()
    stage.home.rotate_key()
    assert len(stage.records()) == 1
    if confined:
        with pytest.raises(Refused, match="rotated"):
            stage.export()
    else:
        assert "priorCommitment" not in stage.effect("voluntary")["observation"]


@pytest.mark.parametrize("write", [statements.observed_effect, statements.audit_records])
def test_nothing_is_signed_from_records_that_are_not_the_sealed_ones(stage, monkeypatch, write):
    stage.begin()
    stage.submit(("a", b""))
    stage.submit(("b", b""))
    stage.end()
    window = Archive.window
    monkeypatch.setattr(Archive, "window", lambda *arguments: list(window(*arguments))[:-1])
    with pytest.raises(BadEvidence, match="not the sealed ones"):
        stage.export(lambda *arguments: [next(write(*arguments))])


def test_a_statement_that_no_reader_would_take_is_refused(stage, monkeypatch):
    stage.begin()
    stage.submit(("a", b""))
    stage.end()
    monkeypatch.setattr(effect_writer, "MAX_STATEMENT_BYTES", 1000)
    with pytest.raises(Refused, match="over the limit"):
        stage.export()
