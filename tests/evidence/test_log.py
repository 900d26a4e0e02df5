import json
from base64 import b64decode
from functools import cache

import pytest

from journal.errors import BadEvidence, Damaged
from journal.log import merkle
from journal.log.checkpoint import open_checkpoint, sign_checkpoint
from journal.log.heads import RECENT_LEAVES, Leaf
from journal.signatures import Signer
from journal.storage.catalogue import Place
from journal.storage.logstore import LogStore

SIGNER = Signer(bytes(32))


@cache
def subtree(level, index):
    if level == 0:
        return merkle.leaf_hash(b"%d" % index)
    return merkle.node_hash(subtree(level - 1, 2 * index), subtree(level - 1, 2 * index + 1))


def root(size):
    return merkle.root_of(merkle.peaks(subtree, 0, size))


def spoiled(proof):
    yield [*proof, bytes(32)]
    for index, value in enumerate(proof):
        yield proof[:index] + proof[index + 1 :]
        yield [*proof[:index], bytes([value[0] ^ 1]) + value[1:], *proof[index + 1 :]]


def test_every_proof_of_every_small_tree_holds_and_no_spoiled_one_does():
    for size in range(1, 50):
        for index in range(size):
            proof = merkle.prove_inclusion(subtree, index, size)
            verdicts = [
                merkle.check_inclusion(subtree(0, index), index, size, p, root(size)) for p in [proof, *spoiled(proof)]
            ]
            assert verdicts[0] and not any(verdicts[1:])
            old = index + 1
            proof = merkle.prove_consistency(subtree, old, size)
            verdicts = [merkle.check_consistency(old, root(old), size, root(size), p) for p in [proof, *spoiled(proof)]]
            assert verdicts[0] and not any(verdicts[1:])


@pytest.mark.parametrize("kind", ["inclusion", "consistency"])
def test_the_public_rfc_6962_cases(public_vectors, kind):
    cases = [json.loads(path.read_text()) for path in (public_vectors / "rfc6962" / kind).rglob("*.json")]
    assert len(cases) == 98
    for case in cases:
        proof = [b64decode(value or "") for value in case["proof"] or ()]
        raw = {name: b64decode(case.get(name) or "") for name in ("leafHash", "root", "root1", "root2")}
        if kind == "inclusion":
            holds = merkle.check_inclusion(raw["leafHash"], case["leafIdx"], case["treeSize"], proof, raw["root"])
        else:
            holds = merkle.check_consistency(case["size1"], raw["root1"], case["size2"], raw["root2"], proof)
        assert holds != case["wantErr"], case


def test_a_checkpoint_needs_a_trusted_signature_and_ignores_others():
    note = sign_checkpoint(SIGNER, "log", 3, root(3))
    stranger = sign_checkpoint(Signer(b"x" * 32), "log", 3, root(3))
    assert open_checkpoint(note + stranger.split("\n\n")[1], "log", [SIGNER.public]) == (3, root(3))
    for bad in (stranger, note.replace("\n3\n", "\n4\n"), note.replace("\n3\n", "\n03\n"), note[:-1], note + "\n", ""):
        with pytest.raises(BadEvidence):
            open_checkpoint(bad, "log", [SIGNER.public])


def grown(folder, intervals, salt="0"):
    """A log, and its head at every even size."""
    log = LogStore(folder, [SIGNER], may_create=True)
    heads = [log.trust().head]
    for number in range(intervals):
        for kind in ("commitment", "seal"):
            log.append(Leaf(kind, f"{number:032x}", salt * 64), "/w", Place("/w"))
        heads.append(log.trust().head)
    return log, heads


def test_near_heads_compare_by_themselves_and_far_ones_need_a_proof(tmp_path):
    log, heads = grown(tmp_path / "honest", RECENT_LEAVES // 2 + 3)
    _, forked = grown(tmp_path / "forked", 4, salt="1")
    proof = log.prove("0" * 32, [])
    assert [proof.agrees_with(heads[n]) for n in (0, 1, 2, 3, -1)] == [True, None, None, True, True]
    assert proof.agrees_with(forked[4]) is False
    proof = log.prove("0" * 32, [2])
    assert (proof.agrees_with(heads[1]), proof.agrees_with(forked[1])) == (True, False)


def test_the_log_opens_the_same_without_its_index(tmp_path):
    log, heads = grown(tmp_path, 5)
    log.close()
    (tmp_path / "index.sqlite").write_bytes(b"rubbish" * 1000)
    assert LogStore(tmp_path, [SIGNER], may_create=False).trust().head == heads[-1]


@pytest.mark.parametrize("damage", ["cut", "no checkpoint", "other key"])
def test_a_log_that_could_fork_does_not_open(tmp_path, damage):
    grown(tmp_path, 2)[0].close()
    if damage == "cut":
        leaves = tmp_path / "leaves" / "00000000.frames"
        leaves.write_bytes(leaves.read_bytes()[:-1])
    elif damage == "no checkpoint":
        (tmp_path / "checkpoint").unlink()
    with pytest.raises(Damaged):
        LogStore(tmp_path, [Signer(b"x" * 32) if damage == "other key" else SIGNER], may_create=False)
