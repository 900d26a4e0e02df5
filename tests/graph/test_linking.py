"""Orders of records that a real run gives only by chance."""

from broker.protocol.graph import Action, Participant
from observer.graph.linking import edges_of


def writers_read(*steps, start=0):
    """Each step is an agent, an operation and a digest, all on one file. The reader's window begins at `start`."""
    actions = [
        Action("/w", seq, "", agent, op, "outside" if agent == "outside" else "accepted", "/w/f", sha256=sha256)
        for seq, (agent, op, sha256) in enumerate(map(str.split, steps))
    ]
    reader = Participant("reader", "", "", "chosen", True, "open", "", None, None, ["/w"], {"/w": start}, {})
    return [edge.source for edge in edges_of(actions, {"reader": reader}) if edge.kind == "read-after-write"]


def test_a_read_that_is_recorded_late_keeps_its_writer():
    assert writers_read("a write 1", "b write 2", "reader read 1", start=1) == ["a"]


def test_a_version_that_was_replaced_before_the_run_explains_no_read():
    assert writers_read("a write 1", "b write 2", "reader read 1", start=2) == []


def test_an_outside_edit_that_is_noticed_late_explains_a_read():
    assert writers_read("reader read 1", "outside write 1") == ["outside"]
    assert writers_read("reader read 1", "outside write 2", "outside write 1") == []
    assert writers_read("reader read 1", "a write 1") == []
