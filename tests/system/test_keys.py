"""J5: rotating the key."""

import json
import os
import subprocess
import sys
from itertools import count

import msgspec
import pytest

from broker.keeper.fsck import check_log
from broker.keeper.home import Home
from journal.errors import BadEvidence, Damaged, Refused
from journal.log.checkpoint import sign_checkpoint
from journal.log.handover import sign_handover
from journal.log.heads import LogProof
from journal.signatures import Signer
from journal.storage import durable
from journal.storage.keyfile import create_key, load_key
from journal.verify import verify
from tests.support.rig import Crash, Rig, check_workspace
from tests.support.site import kill, wait_for


def test_all_verifies_and_is_admitted_with_only_the_first_key_pinned(site):
    first, store = site.save("first.json", "trust"), site.store()
    (policy := site.out / "policy.toml").touch()
    site.run("echo 1 | observer write before")
    with site.held_run(after="echo 2 | observer write across"):
        rotation = site.json("broker", "rotate")
    site("broker", "rotate")
    site.run("true")
    site("broker", "stop")
    for summary in site.json("log"):
        bundle = site.export(summary["id"])
        assert site.json("verify", bundle, "--trust", first)["verdict"] == "valid"
        site("admit", bundle, "--store", store, "--policy", policy, "--trust", site.trust())
    assert len(set(site.json("trust")["keys"])) == 3
    assert (
        rotation["old"] in json.loads(first.read_text())["origin"] and site.json("key")["id"] not in rotation.values()
    )
    assert site.json("fsck")["clean"]


def test_a_real_kill_in_the_middle_of_rotations(site):
    first = site.save("first.json", "trust")
    site.run("echo 1 | observer write f")
    pid = site.broker_pid()
    script = (
        "from observer import Client; from observer.client.core import Call; from broker.protocol import requests\n"
    )
    script += "with Client(start=False) as c:\n while True: c.perform(Call(requests.Rotate(), dict))"
    with subprocess.Popen([sys.executable, "-c", script], env=site.env, stderr=subprocess.DEVNULL):
        wait_for(lambda: (site.home / "broker.log").read_text().count("key_rotated") > 3)
        wait_for((site.home / "next-key.pem").exists, pause=0)
        kill(pid)
    site.run("true")
    assert site.json("verify", site.export(), "--trust", first)["verdict"] == "valid"
    assert site.json("fsck")["clean"]


def test_a_crash_at_each_step_of_a_rotation(tmp_path, monkeypatch):
    for point in count():
        (tmp_path / str(point)).mkdir()
        rig, calls = Rig(tmp_path / str(point)).open(), count()
        first = rig.home.log.trust()

        def fatal(real, calls=calls, point=point):
            def step(*arguments):
                if next(calls) == point:
                    raise Crash
                return real(*arguments)

            return step

        with monkeypatch.context() as patch:
            for name in ("write_all", "sync_data", "sync_names", "rename"):
                patch.setattr(durable, name, fatal(getattr(durable, name)))
            try:
                rig.home.rotate_key()
            except Crash:
                pass
            else:
                break
        rig.die()
        rig.restart()
        rig.seal()
        assert verify(rig.bundle(), first).key == load_key(rig.home.path / "key.pem").id, point
        assert check_log(rig.home) + check_workspace(rig.workspace).problems == []
        rig.close()
    assert point > 10


def test_an_unannounced_key_does_not_start_the_broker(site):
    site.run("true")
    site("broker", "stop")
    create_key(site.home / "key.pem")
    assert "observer broker rotate" in site("trust", status=1).stderr


class TestForgedSuccessions:
    @pytest.fixture(autouse=True)
    def rotated(self, rig):
        self.first, self.old = rig.home.log.trust(), rig.home.log.keys.signer
        rig.home.rotate_key()
        rig.open().seal()
        self.lines, self.latest = rig.bundle(), rig.home.log.trust()
        self.proof = msgspec.json.decode(self.lines[3], type=LogProof)

    def verify(self, trust, signer=None, **changes):
        if signer:
            head = self.proof.head
            changes["checkpoint"] = sign_checkpoint(signer, trust.origin, head.size, bytes.fromhex(head.root))
        proof = msgspec.json.encode(msgspec.structs.replace(self.proof, **changes), order="sorted")
        return verify([*self.lines[:3], proof, *self.lines[4:]], trust)

    def test_without_its_handover_the_new_key_is_unknown(self):
        assert self.verify(self.first)
        with pytest.raises(BadEvidence, match="trusted keys are"):
            self.verify(self.first, handovers=())

    @pytest.mark.parametrize("missing", ["old_signature", "new_signature"])
    def test_both_keys_must_have_signed(self, missing):
        halved = msgspec.structs.replace(self.proof.handovers[0], **{missing: "0" * 128})
        with pytest.raises(BadEvidence, match="both of its keys"):
            self.verify(self.first, handovers=(halved,))

    def test_a_handover_between_strangers_is_worth_nothing(self):
        strangers = sign_handover(Signer(b"a" * 32), new := Signer(b"b" * 32), self.first.origin, 0)
        with pytest.raises(BadEvidence, match="is pinned"):
            self.verify(self.first, new, handovers=(strangers,))

    def test_a_retired_key_signs_no_new_checkpoint_even_with_its_handover_left_out(self):
        with pytest.raises(BadEvidence, match="no valid signature"):
            self.verify(self.latest, self.old, handovers=())

    def test_a_retired_key_cannot_hand_over_again(self):
        second = sign_handover(self.old, thief := Signer(b"t" * 32), self.first.origin, 0)
        with pytest.raises(BadEvidence, match="forked"):
            self.verify(self.latest, thief, handovers=(second,))


def test_a_key_that_is_a_credential_rotates_by_a_second_one(tmp_path):
    state, credentials = tmp_path / "state", tmp_path / "credentials"
    state.mkdir()
    credentials.mkdir()

    def keys():
        home = Home(state, credentials)
        with pytest.raises(Refused, match="credential"):
            home.rotate_key()
        trust = home.log.trust()
        home.log.close()
        return trust.keys

    create_key(credentials / "observer.key")
    (first,) = keys()
    create_key(credentials / "observer.next-key")
    both = (first, load_key(credentials / "observer.next-key").public.hex())
    assert keys() == keys() == both
    os.rename(credentials / "observer.next-key", credentials / "observer.key")
    assert (keys(), list(state.glob("*.pem"))) == (both, [])
    (credentials / "observer.key").unlink()
    with pytest.raises(Damaged, match="missing"):
        Home(state, credentials)
