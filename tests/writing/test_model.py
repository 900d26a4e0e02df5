"""Random requests, grouped at random, against a plain folder that gets the accepted ones."""

import shutil
import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from broker.protocol.operations import Chmod, Link, Mkdir, Remove, Rename
from broker.protocol.replies import Result
from journal.errors import Denied
from tests.support.reference import root_of
from tests.support.rig import Rig, gaps

paths = st.lists(st.sampled_from("abc"), min_size=1, max_size=3).map("/".join)
operations = st.one_of(
    st.tuples(paths, st.binary(max_size=2)),
    st.builds(Rename, paths, paths),
    st.builds(Rename, st.sampled_from("abcd"), st.sampled_from("abcd")),
    st.builds(Remove, paths, st.just(True)),
    st.builds(Mkdir, paths),
    st.builds(Link, paths, st.just("/nowhere")),
    st.builds(Chmod, paths, st.sampled_from([0o700, 0o755])),
)
commits = st.lists(st.lists(st.lists(operations, min_size=1, max_size=3), min_size=1, max_size=4), max_size=5)


def perform(top, operation):
    def prepared(path):
        for folder in reversed(Path(path).parents[:-1]):
            (top / folder).exists() or (top / folder).mkdir(0o755)
        return top / path

    match operation:
        case (path, data):
            place = prepared(path)
            if place.is_symlink():
                place.unlink()
            place.exists() or place.touch(0o644)
            place.write_bytes(data)
        case Rename(path, to):
            (top / path).rename(prepared(to))
        case Remove(path):
            shutil.rmtree(top / path) if (top / path).is_dir() else (top / path).unlink()
        case Mkdir(path):
            prepared(path).mkdir(0o755, exist_ok=True)
        case Link(path, target):
            prepared(path).unlink(missing_ok=True)
            (top / path).symlink_to(target)
        case Chmod(path, mode):
            (top / path).chmod(mode)


@settings(max_examples=200)
@given(commits, st.sampled_from(["no crash", "kill", "power cut"]))
def test_the_tree_the_root_and_the_bundle_agree_with_a_plain_folder(commits, ending):
    with tempfile.TemporaryDirectory() as folder:
        rig, plain = Rig(Path(folder).resolve()), Path(folder, "plain")
        plain.mkdir()
        for top in (rig.tree, plain):
            for path in ("a/a", "a/b/c", "b/a", "c"):
                perform(top, (path, path.encode()))
        rig.open()
        for requests in commits:
            submissions = [rig.submission(*request) for request in requests]
            rig.workspace.commit(submissions)
            for request, submission in zip(requests, submissions, strict=True):
                if isinstance(submission.answer, Result):
                    for operation in request:
                        perform(plain, operation)
                    assert submission.answer.root == root_of(plain)
                else:
                    assert isinstance(submission.answer, Denied)
                    assert submission.answer.reason not in ("system", "conflict")
        if ending != "no crash":
            rig.die(power_cut=ending == "power cut")
            rig.restart()
        summary = rig.seal()
        rig.close()
        assert summary.after_root == root_of(plain)
        assert list(gaps(summary)) == ([] if ending == "no crash" else ["crash"])
