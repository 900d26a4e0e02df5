"""Real programs, once in a plain folder and once in the view at the same path."""

import os
import re
import shutil
import stat
import sys
from hashlib import sha256

import pytest

from tests.support.installs import CHECKOUT, call, chown, made_once

DATES = "export GIT_AUTHOR_DATE='1700000000 +0000' GIT_COMMITTER_DATE='1700000000 +0000'"
# For each: what is there before, what runs, and the files whose bytes differ from one time to the next anyway.
PROGRAMS = {
    "git": (
        f"""{DATES}; git init -q -b main origin; cd origin; mkdir d
        for n in 1 2 3; do seq $n 2000 > d/$n; ln -sf d/$n link; git add .; git commit -qm $n; done""",
        f"""{DATES}; git clone -q origin copy; git clone -q --no-local origin packed; cd copy
        git checkout -qb topic HEAD~1; echo topic > t; git mv d e; git add .; git commit -qm topic
        git -c merge.directoryRenames=true rebase -q main; echo more >> t; git stash -q; cat t; git stash pop -q
        git commit -qam more; git gc -q --prune=now; git fsck; git log --format='%H %s'; git status --short
        git worktree add -q ../linked main; git init -q ../fresh; rm -rf ../packed""",
        r"/index$|/logs/|\.pack$|\.idx$",
    ),
    "make": (
        r"""echo 'int f(void) { return 42; }' > f.c; echo 'int f(void); int main(void) { return f() - 42; }' > main.c
        printf 'app: main.o libf.a\n\t$(CC) -o $@ $^\nlibf.a: f.o\n\t$(AR) rcD $@ $^\n' > Makefile""",
        "make; ./app; make; sleep 0.05; touch f.c; make; ./app; strip app; ./app",
        "$^",
    ),
    "pip and pytest": (
        "cp -r $WHEELS wheels; echo 'def test_it(tmp_path): assert tmp_path.is_dir()' > test_it.py",
        """/usr/bin/python3 -m venv env; env/bin/pip install -q --no-compile --no-index --find-links wheels pytest
        TMPDIR=$HOME env/bin/pytest -q | sed 's/ in .*//'; env/bin/pip uninstall -qy pygments""",
        r"\.pyc$",
    ),
    "npm": (
        r"""mkdir -p package/.vscode; echo {} > package/.vscode/tasks.json
        printf '#!/usr/bin/env node\nconsole.log("tool")' > package/cli.js
        echo '{"name":"tool","version":"1.0.0","bin":"cli.js"}' > package/package.json
        tar czf tool.tgz package; rm -r package; echo '{"dependencies":{"tool":"file:tool.tgz"}}' > package.json""",
        "for n in install ci; do npm $n --offline --no-audit --no-fund --silent; node_modules/.bin/tool; done",
        "$^",
    ),
    "cargo": (
        r"""mkdir src; echo 'fn main() { println!("one"); }' > src/main.rs
        printf '[package]\nname = "app"\nversion = "0.1.0"\nedition = "2021"\n' > Cargo.toml""",
        """cargo build -q --offline; target/debug/app; sed -i s/one/two/ src/main.rs
        cargo build -q --offline; target/debug/app; cargo build --offline 2>&1 | grep -c Compiling || true
        rm -r target/debug/incremental target/debug/deps/*.o 2>/dev/null || true""",
        "^target/",
    ),
    "tar": (
        """mkdir -p t/ro t/empty; seq 99999 > t/big; echo x > t/ro/f; ln t/big t/twin; ln -s /etc t/out; mkfifo t/p
        chmod 444 t/ro/f; chmod 555 t/ro; touch -hd @1234.5 t/* t/ro/f t; tar cf t.tar --format=pax t
        chmod -R u+w t; rm -r t""",
        """tar xf t.tar; tar df t.tar; find t -printf '%p %y %m %T@\n' | sort
        cp -a t u; diff -r --no-dereference -x p t u""",
        "$^",
    ),
    "sed": (
        "for n in $(seq 50); do seq $n > $n.txt; done; chmod 600 7.txt",
        "sed -i s/1/one/ *.txt; sed -i.bak 1d 9.txt; cat *.txt",
        "$^",
    ),
    "sqlite": (
        "sqlite3 old.db 'create table t(a); insert into t select value from generate_series(1, 50000)'",
        """sqlite3 old.db 'update t set a = -a where a % 9000 = 0; delete from t where a > 30000; vacuum'
        sqlite3 new.db 'pragma journal_mode = wal; create table t(a); begin; insert into t values (1); rollback'
        for db in old.db new.db; do sqlite3 $db 'pragma integrity_check; select count(*), total(a) from t'; done""",
        "$^",
    ),
}


@pytest.fixture(scope="session")
def wheels(shared_folder):
    download = (sys.executable, "-m", "pip", "download", "-q", "-c", CHECKOUT / "constraints.txt", "pytest", "-d")
    return made_once(shared_folder / "wheels", lambda folder: call(*download, folder))


def lend_rust(site):
    """It may be installed where only root can go."""
    sysroot = call("rustc", "--print", "sysroot").strip()
    if site.uid and sysroot != "/usr":
        site.preparation += f"; mkdir /mnt/rust; mount --bind {sysroot} /mnt/rust"
        sysroot = "/mnt/rust"
    site.env["PATH"] = f"{sysroot}/bin:{site.env['PATH']}"


def listing(top, volatile):
    found = {}
    for path in top.rglob("*"):
        name, mode = str(path.relative_to(top)), path.lstat().st_mode
        is_compared = stat.S_ISREG(mode) and not re.search(volatile, name)
        found[name] = (
            mode,
            os.readlink(path) if path.is_symlink() else is_compared and sha256(path.read_bytes()).hexdigest(),
        )
    return found


@pytest.mark.parametrize("program", PROGRAMS)
def test_the_same_output_and_tree_as_in_a_plain_folder(either_site, program, request):
    site, (before, script, volatile) = either_site, PROGRAMS[program]
    if program == "cargo":
        lend_rust(site)
    if "WHEELS" in before:
        site.env["WHEELS"] = str(request.getfixturevalue("wheels"))
    site.host(before)
    call("cp", "-a", site.workspace, site.out / "start")
    plain_output = site.host(f"exec 2>&1; {script}")
    plain = listing(site.workspace, volatile)
    site.workspace.rename(site.out / "plain")
    (site.out / "start").rename(site.workspace)
    shutil.rmtree(site.out / "home")
    (site.out / "home").mkdir()
    if site.uid:
        chown(site.out / "home", site.uid)

    assert site.agent(f"exec 2>&1; {script}").stdout == plain_output
    assert listing(site.workspace, volatile) == plain
    assert site.denials() == []
    site.admit()
