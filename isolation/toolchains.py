"""Finding the programs that a user has installed, without the secrets that lie beside them."""

import os
from collections.abc import Collection, Iterator

from isolation.programs import MAX_LINK_HOPS, passes_through
from journal.paths import below, is_within

# These hold programs only. ~/.cargo, ~/.npm and their like also hold tokens, so they are not here.
_UNDER_HOME = (
    *(".pyenv", ".rbenv", ".nodenv", ".goenv", ".rustup", ".cargo/bin", ".nvm/versions", ".nvm/alias", ".nvm/nvm.sh"),
    *(".volta/bin", ".volta/tools", ".bun/bin", ".bun/install/global", ".deno/bin", ".sdkman/candidates", "go/bin"),
    *(".asdf/bin", ".asdf/lib", ".asdf/installs", ".asdf/plugins", ".asdf/shims", ".tool-versions"),
    *(".local/bin", ".local/lib", ".local/pipx/venvs", ".local/pipx/shared", ".local/share/pipx", ".local/share/fnm"),
    *(".local/share/uv/python", ".local/share/uv/tools", ".local/share/pnpm/global", ".local/share/claude/versions"),
    *(".local/share/mise/installs", ".local/share/mise/shims", ".local/share/mise/plugins"),
)
_ROOT_VARIABLES = ("PYENV_ROOT", "RUSTUP_HOME", "JAVA_HOME", "GOROOT")
VARIABLES = (*_ROOT_VARIABLES, "PYENV_VERSION", "RUSTUP_TOOLCHAIN", "NVM_DIR", "VIRTUAL_ENV", "CONDA_PREFIX")
_PREFIX_PARTS = ("bin", "lib", "lib64", "libexec", "include", "pyvenv.cfg")
# Without one of these beside it, a `bin` on the PATH is just somebody's folder of scripts.
_SIGNS_OF_AN_INSTALLATION = ("pyvenv.cfg", "conda-meta", "release", "share/man", "lib/node_modules", "lib/rustlib")
_SHARED_FOLDERS = ("/", "/tmp", "/var/tmp", "/run", "/var", "/home")


def _is_general(folder: str, home: str) -> bool:
    """A folder that holds much else than one program."""
    return folder in _SHARED_FOLDERS or below(folder, home) is not None


def prefix_parts(prefix: str) -> Iterator[str]:
    parts = (os.path.join(prefix, part) for part in _PREFIX_PARTS)
    return (part for part in parts if os.path.exists(part) and below(os.path.realpath(prefix), os.path.realpath(part)))


def installation_of(program: str, home: str, workspaces: Collection[str] = ()) -> Iterator[str]:
    """What a program needs of the places that its links lead through, up to a link that an agent could have made."""
    for _ in range(MAX_LINK_HOPS):
        folder = os.path.dirname(program)
        prefix = os.path.dirname(folder)
        if is_within(folder, workspaces) or passes_through(folder, workspaces):
            return
        yield program
        if "/node_modules/" in program:
            yield program[: program.index("/node_modules/")] + "/node_modules"
        elif os.path.basename(folder) == "bin" and not _is_general(prefix, home):
            yield from prefix_parts(prefix)
            python = os.path.join(folder, "python")
            if not os.path.basename(program).startswith("python") and os.path.islink(python):
                yield from installation_of(python, home, workspaces)
        if not os.path.islink(program):
            return
        program = os.path.normpath(os.path.join(os.path.realpath(folder), os.readlink(program)))


def user_toolchains(home: str, workspaces: Collection[str]) -> Iterator[str]:
    """The usual installations under HOME, and the folders on the PATH with what their links lead to."""
    roots = (os.environ.get(name, "") for name in _ROOT_VARIABLES)
    yield from (root for root in roots if os.path.isabs(root) and os.path.isdir(root) and not _is_general(root, home))
    yield from filter(os.path.exists, (os.path.join(home, path) for path in _UNDER_HOME))
    for folder in dict.fromkeys(map(os.path.normpath, (*os.get_exec_path(), os.path.join(home, ".local/bin")))):
        is_system = folder.startswith(("/usr/", "/bin", "/sbin")) and folder != "/usr/local/bin"
        if (
            is_system
            or not os.path.isabs(folder)
            or not os.access(folder, os.R_OK | os.X_OK)
            or not os.path.isdir(folder)
        ):
            continue
        if _is_general(os.path.realpath(folder), home):
            continue
        yield folder
        prefix = os.path.dirname(folder)
        is_installation = any(os.path.exists(os.path.join(prefix, sign)) for sign in _SIGNS_OF_AN_INSTALLATION)
        if os.path.basename(folder) == "bin" and is_installation and not _is_general(prefix, home):
            yield from prefix_parts(prefix)
        for entry in os.scandir(folder):
            leaves = entry.is_symlink() and "/" in os.readlink(entry)
            if leaves and entry.is_file() and os.access(entry.path, os.X_OK):
                yield from installation_of(entry.path, home, workspaces)
