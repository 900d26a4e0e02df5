"""The keeper and a real worker in this process, so that a test can step in between any two calls across the seam."""

from contextlib import closing

from broker.keeper import fsck, reports
from broker.keeper.commit import Submission
from broker.keeper.home import Home
from broker.keeper.opening import Opening
from broker.keeper.workspace import Workspace
from broker.protocol.operations import Write
from broker.protocol.requests import Open
from broker.worker.local import LocalWorker
from journal.authority import Policy
from journal.records import Peer
from journal.storage.archive import Archive, pieces
from journal.storage.contents import Incoming
from journal.verify import verify
from tests.support.reference import root_of

PEER = Peer(1000, 1000, 1, None)


class Crash(BaseException):
    """Ends the broker's work at once: nothing catches it, and nothing tidies up."""


class Rig:
    def __init__(self, folder):
        self.tree = folder / "work"
        self.tree.mkdir(exist_ok=True)
        self._state = folder / "state"
        self._state.mkdir(exist_ok=True)
        self.interval = None
        self._start()

    def _start(self):
        self.home = Home(self._state)
        self.worker = LocalWorker(str(self.tree))
        self.workspace = Workspace(str(self.tree), self.home, self.worker)

    def die(self, *, power_cut=False):
        self.workspace.loader.unload()
        self.worker.close()
        self.home.log.close()
        if power_cut:
            (self.workspace.folder / "applied").unlink()

    def restart(self):
        self._start()
        self.workspace.load()

    def close(self):
        self.workspace.close()
        self.home.log.close()

    def before(self, call, action):
        """Do `action` just before the worker's next `call`."""
        real = getattr(self.worker, call)

        def interrupted(*arguments, **keywords):
            setattr(self.worker, call, real)
            action()
            return real(*arguments, **keywords)

        setattr(self.worker, call, interrupted)

    def open(self, **limits):
        self.interval = self.workspace.open(Opening(Open(str(self.tree), policy=Policy(**limits)), PEER, "personal")).id
        return self

    def submission(self, *operations, id=""):
        """A write is given as (path, bytes)."""
        submission = Submission(self.interval, PEER, id, [])
        for operation in operations:
            if isinstance(operation, tuple):
                content = Incoming(self.home.spool)
                content.add(operation[1])
                content.finish()
                submission.contents.append(content)
            submission.operations.append(Write(operation[0]) if isinstance(operation, tuple) else operation)
        return submission

    def submit(self, *operations, id=""):
        submission = self.submission(*operations, id=id)
        self.workspace.commit([submission])
        return submission.answer

    def seal(self):
        """Also checks that the bundle verifies, and that its after-root is the real tree's."""
        summary = self.workspace.seal(self.interval)
        assert verify(self.bundle(), self.home.log.trust()).seal.after_root == summary.after_root == root_of(self.tree)
        return summary

    def bundle(self, contents=False):
        _, end = self.workspace.describe([])
        with closing(Archive.for_reading(self.workspace.folder)) as archive:
            proof = self.home.log.prove(self.interval, [1])
            return list(reports.bundle(archive, self.interval, end, proof, contents=contents))

    def stored(self, sha256):
        return b"".join(pieces(self.workspace.content(sha256)))


def gaps(summary):
    return {gap.reason: gap.paths for gap in summary.gaps}


def check_workspace(workspace):
    """What cannot be checked counts as a problem here."""
    checked = fsck.judge(workspace, fsck.survey_of(workspace), guarded=False)
    checked.problems += checked.unchecked
    return checked
