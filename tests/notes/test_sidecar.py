import json
import os
import shutil
from contextlib import closing
from types import SimpleNamespace

import pytest
import trio
from trio.testing import MockClock

from broker.daemon.notes import Desk
from broker.keeper import sidecar
from broker.keeper.home import Home
from broker.protocol.notes import Note, Submitted
from observer import AsyncClient, Refused, WrongCall
from tests.receipts.judges import holding
from tests.support.installs import chown
from tests.support.system import BROKER, FIRST, SECOND

# Sends each request as it is, on one connection, and prints the replies.
RAW = """
import json, os, socket, sys
with socket.socket(socket.AF_UNIX) as connection:
    connection.connect(os.environ["OBSERVER_SOCKET"])
    reader = connection.makefile("rb")
    for request in sys.stdin.buffer:
        connection.sendall(len(request).to_bytes(4) + request)
        print(reader.read(int.from_bytes(reader.read(4))).decode())
"""


def file_of(site, interval):
    return site.home / f"notes/v1/uid-{os.getuid()}/{interval}.jsonl"


def test_nothing_depends_on_the_sidecar(site, client):
    site.agent("echo 1 > f; observer note --wrote-nothing; ! echo 2 > no", "--deny", "no")
    file = file_of(site, client.log(site.workspace)[0].id)

    def evidence():
        bundle = bytearray()
        client.export(bundle.extend, site.workspace)
        shown = site.json("show")
        return shown.pop("notes"), (shown, bundle, site.json("fsck"))

    notes, before = evidence()
    assert (notes["disagreements"], before[0]["counts"]["accepted"], before[0]["counts"]["denied"]) == (1, 1, 1)

    file.write_bytes(b"\xff\0\n" + file.read_bytes() + b'{"time": "cut short')
    client.resume(site.workspace).note(text="after the damage")
    notes, damaged = evidence()
    assert (notes["count"], notes["problems"], damaged) == (2, ["damaged lines were passed over: 2"], before)

    file.unlink()
    file.mkdir()
    assert "cannot be used" in site("note", "more", status=1).stderr
    assert "cannot be used" in site("stats").stderr
    notes, unusable = evidence()
    assert ("cannot be used" in notes["problems"][0], unusable) == (True, before)

    shutil.rmtree(site.home / "notes")
    notes, deleted = evidence()
    assert (notes["count"], notes["problems"], deleted) == (0, [], before)


def test_a_run_speaks_only_for_itself_and_a_refusal_makes_no_record(site, client):
    with client.open(site.workspace) as other:
        remark = {"kind": "remark", "text": "mine"}
        bodies = [
            {"note": {"kind": "boast"}},
            {"note": remark | {"tokens": -1}},
            {"note": remark | {"records": [99]}},
            {"note": remark | {"files": [{"path": "relative"}]}},
            {"note": remark, "input": "x" * 200_000},
            None,
            {"note": remark, "workspace": other.workspace, "interval": other.id},
        ]
        requests = [{"type": kind, "workspace": other.workspace} for kind in ("notes", "delete-notes")]
        requests += [{"type": "note", "body": body} for body in bodies]
        printed = site("run", "--", "observer-python", "-c", RAW, stdin="\n".join(map(json.dumps, requests)).encode())
    *refusals, accepted = map(json.loads, printed.stdout.splitlines())
    assert [reply["error"]["kind"] for reply in refusals] == ["refused"] * 2 + ["wrong-call"] * 6
    summary, rows = client.show(site.workspace)
    assert (accepted["ok"]["interval"], summary.status, summary.counts.attempted, rows) == (
        summary.id,
        "complete",
        0,
        [],
    )
    assert [(kept.source, kept.note.text) for kept in client.notes(site.workspace).notes] == [("run", "mine")]
    assert client.notes(site.workspace, other.id).notes == []


def test_a_full_sidecar_refuses_notes_and_takes_writes(site, client):
    with client.open(site.workspace) as interval:
        interval.note(text="first")
        os.truncate(file_of(site, interval.id), sidecar.MAX_RUN_BYTES)
        with pytest.raises(Refused, match="one run's notes can take 32 MiB"):
            interval.note(text="second")
        interval.write("f", b"1")
    assert (interval.summary.status, interval.summary.counts.attempted) == ("complete", 1)
    assert "some were refused for lack of room" in site("show").stdout
    assert site("note", "--delete", interval.id[:8]).stdout == "deleted the notes of 1 interval\n"
    assert site.json("note", "--list") == {"interval": interval.id, "notes": [], "damaged": 0, "overflowed": False}


def test_only_expired_notes_make_way_and_none_takes_the_last_of_the_disk(tmp_path):
    home = Home(tmp_path)
    with closing(home.log):
        sidecar.Sidecar(home, 7).append("old", b"{}\n")
        os.truncate(old := tmp_path / "notes/v1/uid-7/old.jsonl", sidecar.MAX_USER_BYTES)
        with pytest.raises(Refused, match="one user's notes"):
            sidecar.Sidecar(home, 7).append("new", b"{}\n")
        sidecar.Sidecar(home, 8).append("new", b"{}\n")
        os.utime(old, (0, 0))
        sidecar.Sidecar(home, 7).append("new", b"{}\n")
        assert not old.exists()
        home.disk.reserve += home.disk.left() - sidecar.SPARED_DISK_BYTES // 2
        with pytest.raises(Refused, match="kept for writes"):
            sidecar.Sidecar(home, 7).append("new", b"{}\n")


def test_a_flood_of_notes_waits_its_turn(tmp_path, monkeypatch):
    monkeypatch.setattr("broker.daemon.notes.NOTES_PER_SECOND", 4)
    home = Home(tmp_path)
    desk, submitted = Desk(home, 7), Submitted(Note("remark"))

    async def in_thread(keep):
        keep()

    async def flood():
        connection, taken = SimpleNamespace(allowance=SimpleNamespace(in_thread=in_thread)), []
        await trio.sleep(60)
        for _ in range(7):
            await desk.take(submitted, connection, None, "interval", "run")
            taken.append(trio.current_time() - 60)
        return taken

    with closing(home.log):
        assert trio.run(flood, clock=MockClock(autojump_threshold=0)) == [0, 0, 0, 0, 0.25, 0.5, 0.75]
    assert desk.sidecar.delete({"interval"}) == 1


def test_notes_from_the_host_are_listed_inertly_beside_their_records(site, client):
    async def speak():
        async with AsyncClient() as other, other.open(site.workspace) as interval:
            written = await interval.write("f", b"1")
            await interval.note("proposal", text="try \x1b[2J", model="m\x07", seed=7, records=[written.record])
            return await other.notes(site.workspace)

    (first,) = trio.run(speak).notes
    assert (first.source, first.note.kind, first.note.seed) == ("host", "proposal", 7)
    (site.out / "note.json").write_bytes(b'\xef\xbb\xbf{"kind": "repair",\r\n"space": [5, 10], "tokens": 1}\r\n')
    site("note", "--from", site.out / "note.json", "--tokens", "2", "--input", "-", stdin=b"hunter2")
    listed, shown = site("note", "--list").stdout, site("show").stdout
    assert "host  repair [tokens 2; space 5/10; input concealed as " in listed
    assert "write f (1 byte)\n   note     proposal: try \\x1b[2J\n" in shown
    assert (listed + shown).replace("\n", "").isprintable()
    assert b"hunter2" not in file_of(site, client.log(site.workspace)[0].id).read_bytes()
    assert site.json("note", "--delete", "--all") == {"intervals": 1}
    assert client.notes(site.workspace).notes == []


@pytest.mark.parametrize(
    ("said", "cause"),
    [
        ({"modle": "m"}, "no 'modle'"),
        ({"seconds": -1}, "seconds"),
        ({"space": (1, 0)}, "initial"),
        ({"wrote": "f"}, "list of paths"),
        ({"wrote": {"f": "abc"}}, "sha256"),
        ({"text": "x" * 4001}, "4000"),
        ({"input": "x" * (5 << 20)}, "131072 bytes"),
    ],
)
def test_a_bad_note_is_refused_with_its_cause(site, client, said, cause):
    with pytest.raises(WrongCall, match=cause):
        client.resume(site.workspace).note(**said)


def test_users_of_a_guarded_workspace_neither_speak_for_each_other_nor_erase(system):
    first, second = system.site(FIRST), system.site(SECOND)
    first.workspace = second.workspace = guarded = system.folder / "guarded"
    guarded.mkdir()
    chown(guarded, BROKER)
    made = second.json("disclose", "--new-key", second.out / "forensic.key")
    shutil.copy(made["public"], system.folder)
    system.configure(f'forensic_public_key = "forensic.key.pub"\n[guarded]\n"{guarded}" = ["@team"]\n')
    call = {"hook_event_name": "PostToolUse", "tool_name": "Bash", "tool_input": "hunter2"}
    first.agent(f"observer note mine; echo '{json.dumps(call)}' | observer hook")
    assert "another user's" in second("note", "forged", status=1).stderr
    assert "only the broker's own user" in first("note", "--delete", status=1).stderr
    listed = second("note", "--list", "--json").stdout
    assert [kept["note"].get("text") for kept in json.loads(listed)["notes"]] == ["mine", None]

    # Only the forensic key opens the tool's input, and the command in the receipts.
    receipts = first.export("--format", "receipts", name="receipts.jsonl")
    assert first.json("verify", receipts, "--key", first.save("key.pem", "key"))["verdict"] == "valid"
    assert holding("hunter2", receipts, system.log, *system.home.rglob("*")) == []
    opened = second.json("disclose", "-", "--key", made["private"], stdin=listed.encode() + receipts.read_bytes())
    said, command = (each["parameters"] for each in opened["values"])
    assert (said["tool"], said["input"], "hunter2" in command["command"][-1]) == ("Bash", '"hunter2"', True)
