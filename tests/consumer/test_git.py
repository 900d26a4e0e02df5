"""`admit --git`. Many cases share one run, each on a file of its own."""

import os
import subprocess
from hashlib import sha256

import pytest

from observer import GitRange, Undecidable
from observer.admission.git import objects
from observer.admission.git.explaining import explain
from observer.admission.history import History
from tests.consumer.steps import policy, refusal

COMMIT = "git add -A; git commit -qm change"
LENIENT = 'accept_unconfined = true\naccept_gaps = ["outside-change", "outside-touch", "git-index-refresh"]\n'


def start(site, script, init=""):
    site.host(f"git init -q {init}; {script}; git add -A; git commit -qm base --allow-empty; git tag base")


def files(*paths):
    return "; ".join(f"mkdir -p $(dirname {path}); echo {path} > {path}" for path in paths)


def unobserved(site, *arguments, rules="", commits="base..HEAD"):
    store = site.store(f"{os.urandom(4).hex()}.db")
    options = ["--store", store, *policy(site, rules), "--git", commits]
    answer = site.json("admit", *arguments, *options, status=None)
    assert answer.get("verdict") == "admitted" or [reason[:4] for reason in answer["reasons"]] == ["git:"], answer
    return answer.get("unobserved", {})


@pytest.mark.parametrize("hash", ["sha1", "sha256"])
def test_an_agent_s_commit_passes_in_a_fresh_clone_and_one_more_byte_does_not(site, hash):
    paths = ("edited", "gone", "moved", "tool", "to-folder", "to-link", "to-file/f", "old/a", "old/b", "old/deep/c")
    start(site, files(*paths, "one/x", "two/y") + "; ln -s a link", f"--object-format={hash}")
    bundle = site.bundle_of(
        r"""sed -i s/ed/ED/ edited; rm gone; git mv moved there; chmod +x tool; ln -sfn b link; ln -sf x to-link
        rm -r to-folder to-file; mkdir to-folder; echo > to-folder/f; echo > to-file
        mv old new; echo more >> new/a; rm new/b; mv new/deep deeper; mkdir old; echo > old/a
        mv one swap; mv two one; mv swap two; echo > "$(printf 'caf\351\n\033[2J')"; : > empty
        git add -A; git commit -qm work; echo > uncommitted"""
    )
    site.host("git clone -q . ../clone")
    store, clone = site.store(), ["-C", site.out / "clone", "--git", "base..HEAD"]
    site.host(f'cd ../clone; git tag agent; printf x >> edited; for f in caf*; do printf x >> "$f"; done; {COMMIT}')
    lines = refusal(site, bundle, store, *policy(site), *clone).splitlines()
    assert [line.split(": ")[1] for line in lines[:-1]] == [r"caf\xe9\n\x1b[2J", "edited"]
    admitted = site.json("admit", bundle, "--store", store, *policy(site), *clone[:-1], "base..agent")
    assert admitted["git"]["files"] == len(site.host("git diff --no-renames --name-only base HEAD").splitlines())
    site("admit", "--status", bundle, "--store", store, *clone[:-1], "base..agent")
    site("admit", "--status", bundle, "--store", store, *clone, status=1)


def test_what_a_person_did_before_during_between_or_after_is_never_observed(site):
    before = ("dirty", "dirty-sed", "dirty-removed", "dirty-moved", "dirty-chmod", "dirty-touched", "deleted", "mode")
    carried = ("a/dirty", "a/deleted", "a/after", "a/dropped", "a/clean", "emptied/f", "late/f", "onto/f", "from/g")
    start(site, files(*before, *carried, "clean", "twice", "between", "during", "after", "reverted", "bit"))
    site.host(
        """for f in dirty* a/dirty untracked untracked-edited a/untracked; do echo person >> $f; done
        rm deleted a/deleted emptied/f; chmod +x mode"""
    )
    first = site.bundle_of(
        """for f in dirty untracked-edited deleted mode clean twice between after reverted bit late/f onto/f
        do echo 1 >> $f; done; sed -i s/d/D/ dirty-sed; rm dirty-removed; mv dirty-moved laundered
        chmod +x dirty-chmod; touch dirty-touched; mv a b; rmdir emptied; ln -s x link""",
        name="first",
    )
    site.host("echo person >> between; rm late/f onto/f; cp reverted ../r; echo x > reverted; cp ../r reverted")
    with site.shell("--bundle", site.out / "second") as ask:
        site.host("echo person >> during; echo person > by-hand")
        assert ask("for f in twice between during reverted; do echo 2 >> $f; done; rmdir late; mv -T from onto") == ""
    site.host(f"echo person >> after; echo person >> b/after; rm b/dropped; chmod +x bit; ln -sfn y link; {COMMIT}")
    assert set(unobserved(site, site.out / "second", first, rules=LENIENT)) == {
        *before,
        *("untracked", "untracked-edited", "laundered", "between", "during", "by-hand", "after", "bit", "link"),
        *("b/dirty", "b/untracked", "b/after", "a/deleted", "a/dropped", "emptied/f", "late/f", "onto/f"),
    }
    assert {"twice", "clean"} <= set(unobserved(site, site.out / "second", rules=LENIENT))


def test_runs_that_overlap_explain_a_commit_only_together(site):
    start(site, files("f"))
    with site.shell("--bundle", site.out / "outer") as ask:
        ask("echo 1 >> f; sync f")
        inner = site.bundle_of("echo 2 >> f; echo > g")
        ask("echo 3 >> f")
    site.host(COMMIT)
    assert unobserved(site, inner, site.out / "outer") == {}
    assert set(unobserved(site, site.out / "outer", rules="accept_other_actors = true")) == {"f", "g"}


def test_line_ends_and_lfs_convert_only_as_the_base_says(site):
    big = b"\0large" * 100
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{sha256(big).hexdigest()}\nsize {len(big)}\n"
    start(
        site,
        r"""printf '*.txt text eol=crlf\n*.bin filter=lfs -text\n*.raw binary\n' > .gitattributes
        mkdir sub; echo '* text=auto' > sub/.gitattributes; printf 'a\r\n' > old.txt""",
    )
    (site.out / "big").write_bytes(big)
    (site.out / "pointer").write_text(pointer)
    bundle = site.bundle_of(
        r"""for f in old.txt new.txt sub/f plain x.raw late.sh; do printf 'b\r\n' >> $f; done
        printf 'a\0\r\n' > sub/nul; printf 'a\n' > reverse.txt; printf 'a\r\r\n' > double.txt
        for f in ok.bin size.bin more.bin late.dat; do cp ../big $f; done
        printf '*.sh text\n*.dat filter=lfs\n' >> .gitattributes""",
        *("--read", site.out / "big"),
    )
    site.host(
        rf"""echo '* -text -filter' > .git/info/attributes
        for f in old.txt new.txt sub/f plain x.raw late.sh sub/nul; do sed -i 's/\r$//' $f; done
        printf 'a\r\n' | tee reverse.txt > double.txt; cp ../pointer ok.bin; cp ../pointer late.dat
        sed s/600/601/ ../pointer > size.bin; cat ../pointer ../pointer > more.bin; {COMMIT}
        echo '* text' > .git/info/attributes"""
    )
    never = {"x.raw", "sub/nul", "reverse.txt", "double.txt", "size.bin", "more.bin", "late.dat"}
    assert set(unobserved(site, bundle)) == {*never, "plain", "late.sh"}
    assert set(unobserved(site, bundle, rules="autocrlf = true")) == never


def test_a_submodule_can_move_or_go_but_not_point_elsewhere(site):
    def point(path, digit):
        return f"mkdir -p {path}; git update-index --add --cacheinfo 160000,{digit * 40},{path}"

    hidden = "git config -f .gitmodules submodule.s.path bumped; git config -f .gitmodules submodule.s.ignore all"
    start(site, "; ".join([hidden, *(point(path, "1") for path in ("bumped", "gone", "moved", "a/inner", "by-hand"))]))
    bundle = site.bundle_of("rmdir gone; mv moved there; mv a b; chmod 700 by-hand; mkdir added")
    points = [point("bumped", "2"), point("added", "2"), point("there", "1"), point("b/inner", "1")]
    site.host("; ".join([*points, "git update-index --force-remove gone moved a/inner by-hand", "git commit -qm c"]))
    assert set(unobserved(site, bundle)) == {"bumped", "added", "by-hand"}


def test_a_workspace_inside_another_and_one_below_the_repository_s_top(site, client):
    start(site, files("sub/f", "f"))
    with client.open(site.workspace) as outer:
        with client.open(site.workspace / "sub") as inner:
            inner.write("f", b"1")
        outer.write("g", b"2")
    bundles = [site.export(each.id, name=each.id) for each in (inner, outer)]
    assert b'"prefix":"sub"' in bundles[0].read_bytes()
    site.host(f"git commit -qam inner; git tag inner; {COMMIT}")
    rules = LENIENT + "accept_other_actors = true\nforbidden = ['/h']"
    assert unobserved(site, *bundles, rules=rules) == {}
    assert set(unobserved(site, bundles[0], rules=rules, commits="base..inner")) == {"sub/f"}
    assert unobserved(site, bundles[0], "--subfolder", "sub/", rules=rules, commits="base..inner") == {}


def test_a_linked_worktree_and_a_shallow_clone(site):
    start(site, files("f"))
    site.host("git worktree add -q ../linked")
    site.agent(f"echo 1 >> f; {COMMIT}; echo > g; {COMMIT}", "--bundle", site.out / "bundle", cwd=site.out / "linked")
    site.host('git clone -q --depth 1 -b linked "file://$PWD" ../clone')
    options = [site.out / "bundle", "-C", site.out / "clone"]
    message = refusal(site, options[0], site.store(), *options[1:], *policy(site), "--git", "base..HEAD", status=2)
    assert "shallow" in message
    site.host("cd ../clone; git fetch -q --depth 1 origin tag base")
    assert unobserved(site, *options, rules="scope = ['f', 'g']\nforbidden = ['*.lock']") == {}


def test_a_hostile_repository_runs_nothing_and_hides_nothing(site, monkeypatch):
    start(site, files("f") + "; echo '* filter=x diff=x' > .gitattributes")
    bundle, store = site.bundle_of(f"echo agent > f; {COMMIT}; git tag agent"), site.store()
    site.host(
        f"""echo person > f; {COMMIT}; git replace HEAD agent; git replace HEAD:f agent:f 2>/dev/null || true
        printf '#!/bin/sh\ntouch {site.out}/ran\n' > ../program; chmod +x ../program
        git config core.repositoryformatversion 1; git config extensions.partialClone origin
        git config remote.origin.url "$PWD"; git config remote.origin.promisor true
        for key in filter.x.clean filter.x.smudge diff.x.textconv diff.external core.pager remote.origin.uploadpack \
            core.fsmonitor; do git config $key {site.out}/program; done"""
    )
    assert set(unobserved(site, bundle)) == {"f"}

    def store_object(type, data):
        command = ["git", "-c", "core.fsmonitor=", "hash-object", "--literally", "-wt", type, "--stdin"]
        return (
            subprocess.run(command, cwd=site.workspace, input=data, capture_output=True, check=True)
            .stdout[:40]
            .decode()
        )

    def tree(*rows):
        return store_object("tree", b"".join(row + b"\0" + bytes.fromhex(name) for row, name in rows))

    def commit(tree):
        return store_object("commit", f"tree {tree}\nauthor a <a> 0 +0000\ncommitter a <a> 0 +0000\n\n".encode())

    good, evil = store_object("blob", b"agent\n"), store_object("blob", b"evil\n")
    for head, status, message in (
        (tree((b"100644 f", evil), (b"100644 f", good)), 1, "one name twice"),
        (tree((b"40000 ..", tree((b"100644 f", good)))), 1, "leads out"),
        (tree((b"40000 .git", tree((b"100644 f", good)))), 1, "git's own folder"),
        (tree((b"100644 f", "1" * 40)), None, "1" * 40),
    ):
        assert message in refusal(site, bundle, store, *policy(site), "--git", f"base..{commit(head)}", status=status)
    for spec in ("base", "base...HEAD", "..HEAD", "base..HEAD\nbase", "base..:f", "base..--help", ""):
        refusal(site, bundle, store, *policy(site), "--git", spec, status=2)
    assert not (site.out / "ran").exists()

    bomb = tree((b"100644 f", good))
    for _ in range(20):
        bomb = tree((b"40000 a", bomb), (b"40000 b", bomb))
    monkeypatch.setattr(objects, "MAX_COMPARED", 1000)
    with pytest.raises(Undecidable, match="over 1,000 entries"):
        explain(GitRange(f"base..{commit(bomb)}", site.workspace), [], History(), autocrlf=False)


def test_the_policy_s_paths_start_at_the_top_whichever_workspace_changed_them(site, client):
    start(site, files("src/a", "deploy/src/x"))
    with client.open(site.workspace) as outer:
        outer.write("src/a", b"1")
        inner = client.open(site.workspace / "deploy")
    with inner:
        inner.write("src/x", b"2")
    first, second = (site.export(each.id, name=each.id) for each in (outer, inner))
    site.host(COMMIT)
    store, git = site.store(), ("--git", "base..HEAD")
    for rule in ("forbidden = ['/deploy']", "scope = ['src']"):
        rules = policy(site, LENIENT + rule)
        assert "changed deploy/src/x" in site("admit", first, second, "--store", store, *rules, status=1).stderr
        assert "changed deploy/src/x" in refusal(site, second, store, *rules, *git, "--subfolder", "deploy")
        assert "the commits differ at deploy/src/x" in refusal(site, first, store, *rules, *git)
    assert unobserved(site, first, second, rules=LENIENT + "scope = ['src/a', 'deploy']\nforbidden = ['/src/x']") == {}


def test_a_run_s_own_deny_pattern_does_not_stand_for_one_from_further_up(site):
    start(site, files("a/key"))
    bundle = site.bundle_of("mv a b", "--deny", "/sub/a/key")
    options = (*policy(site, "forbidden = ['/sub/a/key']"), "--git", "base..base", "--subfolder", "sub")
    assert "a folder whose contents" in refusal(site, bundle, site.store(), *options)


def test_a_file_may_move_to_a_name_that_the_base_ignores(site):
    rules = r"printf '*.bak\n!kept.bak\n/build/\n' > .gitignore; echo '*.old' > sub/.gitignore"
    start(site, files("a", "kept", "late", "local", "pkg/f", "sub/b", "sub/c") + f"; {rules}")
    bundle = site.bundle_of(
        """mv a ':a*.bak'; mv pkg build; mv sub/b sub/b.old; mv sub/c c.old; mv kept kept.bak
        mv late late.new; echo '*.new' >> .gitignore; mv local local.mine"""
    )
    site.host(f"echo '*.mine' > .git/info/exclude; rm kept.bak c.old; {COMMIT}")
    assert set(unobserved(site, bundle)) == {"kept", "late", "local", "sub/c"}
