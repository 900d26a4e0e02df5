"""Who may use which workspace and read which history, and whose permissions touch its files."""

import stat
from collections.abc import Mapping
from typing import Literal

from broker.keeper.home import Home
from broker.privilege.remote import RemoteSide
from broker.seam import WorkerSide
from journal.errors import Refused, WrongCall
from journal.paths import below, path_fault
from journal.records import Peer
from journal.storage.logstore import Place


class Access:
    """With a `spawner`, every user is served, by a worker of their own. Without one, this process does all the work."""

    def __init__(self, home: Home, guarded: Mapping[str, frozenset[int]], spawner: str | None) -> None:
        self._home, self._spawner = home, spawner
        # Guarded workspace -> the uids that may use it.
        self.guarded = guarded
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

    def abort_workers(self) -> None:
        for side in list(self._remote.values()):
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
        try:
            folder = self.side(chain.owner).folder(chain.path)
        except OSError as error:
            raise Refused(f"the broker cannot open {chain.path}: {error.strerror}") from None
        if chain.owner is not None and not folder.is_writable:
            raise Refused(f"uid {chain.owner} may not write in {chain.path}, so it cannot be that user's workspace")
        is_sealed_off = folder.uid == self._home.uid and not folder.mode & (stat.S_IWGRP | stat.S_IWOTH)
        return "guarded" if chain.path in self.guarded and is_sealed_off else "personal"
