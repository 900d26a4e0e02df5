"""Who may use which workspace and read which history, and whose permissions touch its files."""

import errno
from collections.abc import Collection, Mapping
from typing import Literal

from broker.keeper.home import Home
from broker.privilege.remote import RemoteSide
from broker.seam import WorkerSide
from isolation.inspection import ON_HOST
from journal.errors import Refused, WrongCall
from journal.paths import below, path_fault
from journal.records import Peer
from journal.storage.catalogue import Place


class Access:
    """With a `spawner`, every user is served, by a worker of their own. Without one, this process does all the work."""

    def __init__(self, home: Home, guarded: Mapping[str, frozenset[int]], spawner: str | None) -> None:
        self._home, self._spawner = home, spawner
        # Guarded workspace -> the uids that may use it.
        self.guarded = guarded
        self.on_host = ON_HOST if spawner else "self"
        # What is wrong with the configuration.
        self.problems: list[str] = []
        self._remote: dict[int, RemoteSide] = {}
        if not spawner:
            # The system broker's keeper never even loads what parses FUSE or HTTP.
            from broker.privilege.local import LocalSide

            self._local = LocalSide(home.spool)

    def side(self, owner: int | None) -> WorkerSide:
        """Guarded workspaces have no owner, and root has no worker: the broker's own user stands in."""
        if not self._spawner:
            return self._local
        uid = owner or self._home.uid
        if uid not in self._remote:
            self._remote[uid] = RemoteSide(self._spawner, uid, self._home.build)
        return self._remote[uid]

    def abort_workers(self, uids: Collection[int] | None = None) -> None:
        for uid, side in list(self._remote.items()):
            if uids is None or (uid in uids and uid != self._home.uid):
                side.abort()

    def is_operator(self, peer: Peer) -> bool:
        return peer.uid in (0, self._home.uid)

    def require_operator(self, peer: Peer) -> None:
        if not self.is_operator(peer):
            raise Refused("only the broker's own user and root may do that")

    def guard_of(self, workspace: str) -> str | None:
        return next((folder for folder in self.guarded if below(folder, workspace) is not None), None)

    def place_of(self, peer: Peer, workspace: str) -> Place:
        """Two users never share the history of a personal workspace, so neither learns what only the other can read."""
        if path_fault(workspace[1:]):
            raise WrongCall(f"'{workspace}' cannot be a workspace: give the real, absolute path of a folder below /")
        guard = self.guard_of(workspace)
        if peer.uid == self._home.uid or (guard and peer.uid in (0, *self.guarded[guard])):
            return Place(workspace)
        if guard or not self._spawner:
            raise Refused(f"uid {peer.uid} may not use {workspace} through this broker: its operator names who may")
        if peer.uid == 0:
            raise Refused("the system broker has no worker for root: set OBSERVER_HOME to use a broker of your own")
        return Place(workspace, peer.uid)

    def may_read(self, peer: Peer, chain: Place) -> bool:
        readers = self.guarded.get(chain.path, ()) if chain.owner is None else (chain.owner,)
        return peer.uid in readers or self.is_operator(peer)

    def ownership(self, chain: Place) -> Literal["personal", "guarded"]:
        """It blocks. Also makes sure that the folder can be served at all."""
        is_guarded = chain.path in self.guarded
        try:
            folder = self.side(chain.owner).folder(chain.path, is_guarded)
        except OSError as error:
            cause = "its path passes through a link" if error.errno == errno.ELOOP else error.strerror
            raise Refused(f"the broker cannot open {chain.path}: {cause}") from None
        if chain.owner is not None and not folder.is_writable:
            raise Refused(f"uid {chain.owner} may not write in {chain.path}, so it cannot be that user's workspace")
        if folder.open_to_others:
            fix = "give all of it to the broker's user and group, with no access list and no o+w"
            raise Refused(f"{chain.path} is not guarded, since others can change {folder.open_to_others}: {fix}")
        return "guarded" if is_guarded else "personal"
