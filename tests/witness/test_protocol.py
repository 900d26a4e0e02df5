"""Our witness beside litewitness, on a log that the test makes up."""

import socket
import urllib.request
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from hashlib import sha256

import pytest

from journal.errors import BadEvidence
from journal.log import merkle
from journal.log.checkpoint import Checkpoint, read_checkpoint, sign_checkpoint
from journal.log.notes import COSIGNING, PLAIN, NoteKey
from journal.signatures import Signer
from observer.witness import state
from observer.witness.cosigning import add_checkpoint
from observer.witness.service import MAX_BODY_BYTES, MAX_CONNECTIONS

ORIGIN, SIGNER, STRANGER = "log.example/a", Signer(b"l" * 32), Signer(b"s" * 32)
KEY = NoteKey(ORIGIN, PLAIN, SIGNER.public)


def subtrees(fork_at):
    def subtree(level, index):
        if level:
            return merkle.node_hash(subtree(level - 1, 2 * index), subtree(level - 1, 2 * index + 1))
        return merkle.leaf_hash(b"%d %d" % (index, index >= fork_at))

    return subtree


def note(size, fork_at=999, signer=SIGNER, origin=ORIGIN):
    return sign_checkpoint(signer, origin, size, merkle.root_of(merkle.peaks(subtrees(fork_at), 0, size)))


def request(old, size, fork_at=999, checkpoint=None, proof=None):
    if proof is None:
        proof = merkle.prove_consistency(subtrees(fork_at), old, size) if 0 < old < size else []
    lines = "".join(f"{b64encode(node).decode()}\n" for node in proof)
    return f"old {old}\n{lines}\n{checkpoint or note(size, fork_at)}"


def with_extension(size):
    text = read_checkpoint(note(size))[0]._replace(extensions="more\n").text
    return f"{text}\n{KEY.line(SIGNER.sign_bytes(text.encode()))}"


STRANGERS_LINE = NoteKey("other", PLAIN, STRANGER.public).line(bytes(64))
# In order: each row finds the witness as the ones before have left it.
TABLE = [
    ("an unknown log", request(0, 1, checkpoint=note(1, origin="log.example/b")), 404),
    ("an unknown key", request(0, 1, checkpoint=note(1, signer=STRANGER)), 403),
    ("a bad signature", request(0, 1, checkpoint=note(1).replace("\n1\n", "\n2\n")), 403),
    ("an old size for a new log", request(2, 3), 409),
    ("the empty log", request(0, 0), 200),
    ("the first head", request(0, 3), 200),
    ("the same again", request(3, 3), 200),
    ("no old size", request(0, 5), 409),
    ("an old size too low", request(2, 5), 409),
    ("an old size too high", request(4, 5), 409),
    ("an old size above the new", request(3, 2), 400),
    ("a rollback", request(2, 2), 409),
    ("a missing proof", request(3, 5, proof=[]), 422),
    ("a wrong proof", request(3, 5, proof=[bytes(32)] * 4), 422),
    ("a proof where none belongs", request(3, 3, proof=[bytes(32)]), 422),
    ("a longer fork", request(3, 5, fork_at=2), 422),
    ("a fork of the same size", request(3, 3, fork_at=2), 422),
    ("growth", request(3, 8), 200),
    ("a stranger's line beside the log's", request(8, 9, checkpoint=note(9) + STRANGERS_LINE), 200),
    ("nothing", "", 400),
    ("no empty line", "old 9\n", 400),
    ("no old line", f"new 9\n\n{note(9)}", 400),
    ("a negative old size", f"old -1\n\n{note(9)}", 400),
    ("a proof that is no base64", f"old 9\n!!!\n\n{note(10)}", 400),
    ("a hash too short", f"old 9\nAAAA\n\n{note(10)}", 400),
    ("growth after all that", request(9, 70), 200),
]


def test_our_witness_gives_litewitnesss_answers(ours, lite):
    for witness in (ours, lite):
        witness.add(str(KEY))
    for name, body, status in TABLE:
        answers = [witness.post(body) for witness in (ours, lite)]
        assert [answer[0] for answer in answers] == [status, status], (name, answers)
        if status == 409:
            assert answers[0] == answers[1], name
        for witness, (_, _, lines) in zip((ours, lite), answers, strict=True) if status == 200 else ():
            checkpoint, _ = read_checkpoint(body.split("\n\n", 1)[1])
            assert checkpoint.cosignature_in(lines, NoteKey.parse(witness.key, COSIGNING)), name


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (request(0, 3, proof=[bytes(32)]), 422),
        (request(0, 0, checkpoint=sign_checkpoint(SIGNER, ORIGIN, 0, bytes(32))), 422),
        (request(0, 3).replace("old 0", "old 00"), 400),
        (request(0, 3, proof=[bytes(32)] * 64), 400),
        (request(0, 3).replace("\n", "\r\n"), 400),
        (request(0, 3).encode() + b"\xff", 400),
        (request(0, 3, checkpoint=note(3) + KEY.line(bytes(64))), 403),
        (request(0, 3, checkpoint=with_extension(3)), 200),
    ],
)
def test_what_the_specification_says_besides(tmp_path, body, status):
    witness = state.State(tmp_path / "witness")
    with witness.transaction() as transaction:
        transaction.trust_keys(ORIGIN, [KEY])
    assert add_checkpoint(witness, body if isinstance(body, bytes) else body.encode()).status == status


def test_the_specifications_own_verifier_key_reads_and_writes_alike():
    text = "example.com/foo+530d903a+AekyeRrm56hApGFkyQR4ZCbV54Id2LKaANYcrnKv3U2k"
    assert str(NoteKey.parse(text, PLAIN)) == text
    for wrong in (text.replace("530d", "530e"), text[:-4], text.replace("foo", "bar")):
        with pytest.raises(ValueError, match=r"NAME|does not fit"):
            NoteKey.parse(wrong, PLAIN)


def test_of_two_forks_that_race_through_two_processes_one_is_cosigned(site, ours):
    ours.add(str(KEY))
    beside = state.State(ours.home[1])
    assert ours.post(request(0, 1))[0] == 200
    bodies = [request(1, 2 + number % 5, fork_at=1 + number % 2 * 998) for number in range(32)]

    def send(number):
        return ours.post(bodies[number])[0] if number % 4 else add_checkpoint(beside, bodies[number].encode()).status

    with ThreadPoolExecutor(16) as pool:
        assert sorted(pool.map(send, range(32))) == [200] + [409] * 31


def test_heads_and_the_evidence_of_refusals_outlast_a_kill_and_a_flood(ours, monkeypatch):
    ours.add(str(KEY))
    for body in (request(0, 5), request(5, 5, fork_at=1), request(5, 5, fork_at=1), request(0, 2), request(5, 9, 3)):
        ours.post(body)
    ours.stop()
    ours.start()
    assert ours.post(request(0, 5))[2] == "5\n"
    monkeypatch.setattr(state, "MAX_PETTY_REFUSALS", 3)
    for _ in range(10):
        add_checkpoint(state.State(ours.home[1]), b"junk")
    kept = ours.refusals()
    expected = [("fork", 2), ("rollback", 1), ("bad-proof", 1), ("old-size-out-of-date", 1), *[("malformed", 1)] * 3]
    assert [(each["reason"], each["repeats"]) for each in kept] == expected
    (held, lines), (shown, other) = map(read_checkpoint, (kept[0]["held"], kept[0]["request"].split("\n\n", 1)[1]))
    assert (held.size, held.is_signed_in(lines, [KEY]), shown.is_signed_in(other, [KEY])) == (shown.size, True, True)
    assert held.root != shown.root
    with urllib.request.urlopen(f"{ours.url}/{sha256(ORIGIN.encode()).hexdigest()}/checkpoint") as served:
        assert served.read().decode() == kept[0]["held"]


def test_a_witness_that_lost_its_heads_does_not_start_again_with_its_key(site, ours):
    (ours.home[1] / "witness.sqlite").unlink()
    assert "needs a new key" in site("witness", "key", *ours.home, status=1).stderr
    assert ours.post(request(0, 1))[0] == 500


def test_silent_and_oversized_callers_leave_an_honest_one_served(ours):
    ours.add(str(KEY))
    with ExitStack() as silent:
        for _ in range(MAX_CONNECTIONS + 20):
            silent.enter_context(socket.create_connection(("127.0.0.1", ours.port))).send(b"POST /add")
        assert ours.post(bytes(MAX_BODY_BYTES + 1))[0] == 413
        assert ours.post(request(0, 1))[0] == 200


def test_a_cosignature_covers_its_time_and_its_checkpoint():
    checkpoint, key = Checkpoint(ORIGIN, 1, bytes(32)), NoteKey("w", COSIGNING, STRANGER.public)
    line = checkpoint.cosign(STRANGER, "w", 1000)
    assert checkpoint.cosignature_in(STRANGERS_LINE + line, key) == (1000, line)
    assert checkpoint.cosignature_in(STRANGERS_LINE, key) is None
    later = key.line((1001).to_bytes(8) + key.signatures_in(line)[0][8:])
    for other, lines in ((checkpoint._replace(size=2), line), (checkpoint, later)):
        with pytest.raises(BadEvidence, match="not valid"):
            other.cosignature_in(lines, key)
