"""What a run needs of the kernel, and what of the kernel it keeps from the agent."""

import errno
import socket

import pytest

from isolation.requirements import apparmor_profile
from tests.sandbox.test_run import CONNECT

# How to take each piece away, inside a mount namespace of the command's own, and what the message must say.
PIECES = {
    "FUSE": ("mount --bind /etc/hostname /dev/fuse", "--read-only"),
    "/proc": ("mount --bind -o ro /proc/sys /proc/sys; mount --bind /dev/null /proc/uptime", "Unmask"),
    "bubblewrap": ("mount --bind /dev/null /usr/bin/bwrap", "package `bubblewrap`"),
}


@pytest.mark.parametrize("missing", [*([piece] for piece in PIECES), list(PIECES)], ids=" ".join)
def test_s1_every_missing_piece_is_named_with_its_fix(user_site, missing):
    user_site.preparation = "; ".join([user_site.preparation, *(PIECES[piece][0] for piece in missing)])
    failed, diagnosis = user_site.agent("echo started", status=125), user_site("doctor", status=1).stdout
    assert failed.stdout == ""
    for piece, (_, fix) in PIECES.items():
        assert (f"  {piece}: " in failed.stderr, fix in failed.stderr, fix in diagnosis) == (piece in missing,) * 3
    if missing == ["FUSE"]:
        user_site.run("true")


def test_s1_refused_user_namespaces_are_named_with_their_fix(site):
    # The limit is that of a user namespace made for this command alone.
    limited = ["unshare", "-r", "sh", "-c", 'echo 0 > /proc/sys/user/max_user_namespaces; exec "$@"', "sh"]
    site("trust")
    site.as_user = lambda *command: [*limited, *command]
    failed = site.agent("echo started", status=125)
    assert (failed.stdout, "sudo sysctl user.max_user_namespaces=" in failed.stderr) == ("", True)


def test_s1_under_ubuntus_rule_the_fix_is_the_apparmor_profile(user_site):
    # The sysctl is a mock, since this kernel may have no AppArmor. The refusal is real.
    mock = "mount -t tmpfs mock /proc/sys/kernel; echo 1 > /proc/sys/kernel/apparmor_restrict_unprivileged_userns"
    user_site("trust")
    limited = ["unshare", "-r", "sh", "-c", 'echo 0 > /proc/sys/user/max_user_namespaces; exec "$@"', "sh"]
    user_site.preparation += f"; {mock}"
    as_user = user_site.as_user
    user_site.as_user = lambda *command: as_user(*limited, *command)
    assert "observer doctor --apparmor" in user_site.agent("true", status=125).stderr
    assert user_site("doctor", "--apparmor").stdout == apparmor_profile(user_site.command)
    assert f'"{user_site.command}"' in apparmor_profile(user_site.command)


def test_the_doctor_makes_a_run_and_leaves_no_trace(either_site):
    checks = either_site.json("doctor")
    assert [check["name"] for check in checks if check["ok"]] == [check["name"] for check in checks]
    assert checks[-1]["name"] == "a trial run"
    assert either_site.json("trust")["head"]["size"] == 0
    assert not list(either_site.out.glob(".observer*"))


def test_s8_an_agent_can_start_its_own_bubblewrap(user_site):
    inner = "bwrap --unshare-all --ro-bind / / --dev /dev --proc /proc --bind $PWD $PWD sh -c 'echo nested > f'"
    user_site.agent(inner)
    assert user_site.rows() == [("accepted", "write", "f")]


def test_s8_where_it_cannot_the_launch_says_how_to_switch_it_off(site, as_root):
    assert "--sandbox danger-full-access" in site.agent("true", "--profile", "codex").stderr


def test_s9_no_socket_of_the_host_gets_a_connection(site):
    abstract, outside, inside = mocks = [socket.socket(socket.AF_UNIX) for _ in range(3)]
    with site.shell() as ask, abstract, outside, inside:
        for mock, address in zip(mocks, ("", str(site.out / "s"), str(site.workspace / "s")), strict=True):
            mock.bind(address)
            mock.listen()
        script = "; ".join(f'{CONNECT} "{(1, mock.getsockname())!r}"' for mock in mocks)
        assert site.host(script.replace("observer-python", "python")).split() == ["True"] * 3
        assert ask(f"ls; {script}").split() == ["s"] + ["False"] * 3


def test_the_filter_refuses_what_a_sandbox_should_not_offer(site):
    code = """
import ctypes, errno
libc, seccomp = ctypes.CDLL(None, use_errno=True), ctypes.CDLL("libseccomp.so.2")
for name, *arguments in [("keyctl", 9999), ("bpf", 9999), ("io_uring_setup", 0),
        ("ioctl", -1, 0x5412), ("ioctl", -1, 1 << 32 | 0x5412), ("socket", 40, 99)]:
    libc.syscall(*map(ctypes.c_long, [seccomp.seccomp_syscall_resolve_name(name.encode()), *arguments, 0, 0]))
    print(ctypes.get_errno())
"""
    (site.workspace / "calls.py").write_text(code)
    inside, outside = site.agent("python calls.py").stdout.split(), site.host("python calls.py").split()
    assert list(map(int, inside)) == [errno.EPERM, errno.EPERM, errno.ENOSYS, errno.EPERM, errno.EPERM, errno.EPERM]
    assert outside[3:5] == [str(errno.EBADF)] * 2


def test_hashing_a_large_tree_shows_progress(site):
    for number in range(24):
        with (site.workspace / str(number)).open("wb") as sparse:
            sparse.truncate(200 << 20)
    assert "hashing the workspace" in site.agent("true").stderr
    assert "hashing" not in site.agent("true").stderr
