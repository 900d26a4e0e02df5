import pytest

from journal.errors import Denied


def test_an_identical_retry_has_no_second_effect(site):
    site("open")
    first = site.json("write", "f", "--id", "one", stdin=b"1")
    site("write", "f", stdin=b"2")
    assert site.json("write", "f", "--id", "one", stdin=b"1") == first | {"replayed": True}
    assert (site.workspace / "f").read_bytes() == b"2"
    counts = site.json("seal")["counts"]
    assert counts == {"attempted": 3, "accepted": 2, "denied": 0, "replayed": 1, "dropped": 0, "unresolved": 0}
    assert site.rows()[-1] == ("replayed", "write", "f")


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_a_retry_is_known_after_a_restart(site, ending):
    site("open")
    site("write", "f", stdin=b"1")
    first = site.json("mv", "f", "g", "--id", "move")
    site.kill_broker() if ending == "kill" else site("broker", "stop")
    assert site.json("mv", "f", "g", "--id", "move") == first | {"replayed": True}
    assert "different request" in site("mv", "g", "h", "--id", "move", status=1).stderr
    sealed = site.json("seal", status=3 if ending == "kill" else 0)
    assert [gap["reason"] for gap in sealed["gaps"]] == ["crash" if ending == "kill" else "stopped"]


def test_a_changed_retry_is_denied_and_the_id_stays_with_the_first(rig):
    first = rig.open().submit(("f", b"1"), id="x")
    assert [rig.submit(request, id="x").reason for request in (("f", b"2"), ("g", b"1"))] == ["changed-retry"] * 2
    assert rig.submit(("f", b"1"), id="x").record == first.record


def test_a_denied_request_stays_denied(rig):
    (rig.tree / "d").mkdir()
    first = rig.open().submit(("d", b""), id="x")
    (rig.tree / "d").rmdir()
    again = rig.submit(("d", b""), id="x")
    assert isinstance(again, Denied)
    assert (again.reason, again.record) == (first.reason, first.record)


def test_a_retry_in_the_same_commit_is_replayed(rig):
    twins = [rig.open().submission(("f", b"1"), id="x"), rig.submission(("f", b"1"), id="x")]
    rig.workspace.commit(twins)
    assert [(twin.answer.record, twin.answer.replayed) for twin in twins] == [(0, False), (0, True)]


def test_an_id_belongs_to_one_interval(site, client):
    with client.open(site.workspace) as one, client.open(site.workspace) as other:
        results = [interval.write("f", data, id="x") for interval, data in ((one, b"1"), (other, b"2"))]
    assert [result.replayed for result in results] == [False, False]
