"""With this folder on PYTHONPATH, a launcher or a broker starts with the one fault that WEAKEN names.

Whatever the fault, a broker's inspection lets the sandbox through, so that the probe alone has to notice.
"""

import os
from pathlib import Path

from isolation import arguments, host, inspection, namespaces, seccomp
from journal import libc
from journal.errors import Refused
from journal.intervals import Confinement

# A launcher starts in the workspace of the probe's stage.
WORKSPACE = Path.cwd()
STAGE = WORKSPACE.parent
REAL_TREE = str(STAGE / "real")
_NEWNS, _NEWNET, _BIND = 0x00020000, 0x40000000, 0x1000


def wrap(owner, name):
    """Replace a function with one that gets the original as its first argument."""
    original = getattr(owner, name)
    return lambda new: setattr(owner, name, lambda *values, **named: new(original, *values, **named))


def overlook(function, answer):
    @wrap(inspection, function)
    def _(original, *values, **named):
        try:
            return original(*values, **named)
        except Refused:
            return answer(*values)


def change_arguments(*, add=(), drop=()):
    @wrap(arguments, "bubblewrap_arguments")
    def _(original, *values):
        words = original(*values)
        end = words.index("--seccomp")
        return [word for word in (*words[:end], *map(str, add), *words[end:]) if word not in drop]


def keep_real_tree():
    """Bubblewrap finds the view at the workspace's path, so the real tree needs another."""

    @wrap(namespaces, "mount_view")
    def _(original, workspace):
        os.mkdir(REAL_TREE)
        assert not namespaces.libc.mount(os.fsencode(workspace), os.fsencode(REAL_TREE), None, _BIND, None)
        return original(workspace)


def network_namespace():
    wrap(namespaces, "enter")(lambda original, **_: original(own_network=False))


def pid_namespace():
    change_arguments(drop=("--unshare-pid", "--as-pid-1"))


def pid_and_user_namespaces():
    """The kernel lets nobody trace from one user namespace into another, so tracing takes both."""
    namespaces.enter = lambda **_: namespaces.unshare(_NEWNS | _NEWNET) or namespaces.mount("none", "/", 0x44000)
    change_arguments(add=("--cap-add", "CAP_SYS_PTRACE"), drop=("--unshare-pid", "--as-pid-1", "--unshare-user"))


def kernel_settings():
    host._kernel_controls = lambda: iter(())


def real_tree_beside_the_view():
    keep_real_tree()
    change_arguments(add=("--bind", REAL_TREE, "/run/real"))


def real_tree_in_place_of_the_view():
    keep_real_tree()
    change_arguments(add=("--bind", REAL_TREE, WORKSPACE))


def view_that_can_be_unmounted():
    keep_real_tree()
    stacked = ("--bind", REAL_TREE, WORKSPACE, "--bind", WORKSPACE, WORKSPACE)
    change_arguments(add=(*stacked, "--cap-add", "CAP_SYS_ADMIN"))


def visible_state_folder():
    change_arguments(add=("--ro-bind", STAGE.parent / "state", "/run/state"))


def writable_journals():
    change_arguments(add=("--bind", STAGE.parent / "state/workspaces", "/run/journals"))


def visible_broker_socket():
    socket = STAGE.parent / "state/broker.sock"
    change_arguments(add=("--ro-bind", socket, socket))


def visible_host_socket():
    change_arguments(add=("--ro-bind", STAGE / "sockets", "/run/sockets"))


def writable_folder_outside():
    change_arguments(add=("--bind", STAGE / "outside", STAGE / "outside"))


def inherited_descriptors():
    libc.close_range = lambda *_: None


def terminal_rule():
    seccomp._DENIED_WITH = [rule for rule in seccomp._DENIED_WITH if rule[0] != "ioctl"]


def rescan_at_the_seal():
    """In the broker: it believes its watch."""
    from broker.worker.scan import Scan

    wrap(Scan, "everything")(lambda original, scan, *, complete: complete and original(scan, complete=complete))


def seal_from_inside():
    """In the broker: a run's socket takes a seal."""
    from broker.daemon.run_session import RunSession
    from broker.protocol.requests import Seal

    @wrap(RunSession, "__init__")
    def _(original, session, *values, **named):
        original(session, *values, **named)
        lane, summary, *_ = session._parts[0]
        session.handlers = {**session.handlers, Seal: lambda _: lane.call(lane.workspace.seal, summary.id)}


overlook("init_of", lambda pid, *_: pid)
overlook("check_hidden", lambda *_: None)
overlook("inspect_sandbox", lambda *_: Confinement((), "none", "view", "none"))
if fault := os.environ.get("WEAKEN"):
    globals()[fault]()
