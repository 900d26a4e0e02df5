import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from journal.canonical import encode
from journal.entries import Change, Entry
from journal.errors import BadEvidence
from journal.tree import nodes
from journal.tree.excerpt import Excerpt, make_excerpt
from journal.tree.tree import EMPTY_ROOT, Tree
from tests.support import reference

FOLDER = Entry("folder", 0o755)


def file(number):
    return Entry("file", 0o644, number, f"{number:064x}")


def empty():
    return Tree.at(EMPTY_ROOT, Excerpt([]))


def filled(count):
    return empty().merge("", {"big": FOLDER}).merge("big", {f"secret-{n}": file(n) for n in range(count)})


def fetch_from(tree):
    stored = {node.digest: nodes.store(node) for node in tree.nodes(lambda _: False)}
    return lambda digest: nodes.restore(stored[digest])


@given(st.lists(st.integers(0, 60), max_size=150))
def test_the_root_follows_from_the_contents_whatever_the_history(toggles):
    tree, present = empty(), set()
    for number in toggles:
        name = str(number)
        tree = tree.apply(
            Change("remove", name, file(number)) if number in present else Change("write", name, None, file(number))
        )
        present ^= {number}
    lines = [reference.line_of(b"%d" % n, "file", 0o644, n, file(n).sha256) for n in present]
    assert tree.root == reference.map_digest(lines).hex()


def test_all_that_a_workspace_holds_is_in_its_root():
    variants = [
        {},
        {"a": FOLDER},
        {"b": FOLDER},
        {"a": Entry("folder", 0o700)},
        {"a": file(1)},
        {"a": file(2)},
        {"a": Entry("file", 0o755, 1, file(1).sha256)},
        {"a": Entry("link", target="x")},
        {"a": Entry("link", target="y")},
        {"a": Entry("fifo", 0o644)},
        {"\u00e9": FOLDER},
        {"e\u0301": FOLDER},
        {"\0e9": FOLDER},
    ]
    assert len({empty().merge("", entries).root for entries in variants}) == len(variants)


@pytest.mark.parametrize(
    "change",
    [Change("write", "big/secret-7", file(7), file(8)), Change("rename", "big", None, FOLDER, "moved")],
    ids=["write", "rename"],
)
def test_a_change_beside_100_000_files_makes_a_handful_of_nodes(change):
    tree = filled(100_000)
    known = {node.digest for node in tree.nodes(lambda _: False)}
    assert 1 <= len(list(tree.apply(change).nodes(known.__contains__))) <= 6


def test_an_excerpt_is_enough_for_a_replay_and_names_nothing_untouched():
    tree = filled(300)
    removed = random.Random(1).sample(range(300), 290)
    changes = [Change("remove", f"big/secret-{n}", file(n)) for n in removed]
    excerpt = make_excerpt(tree.root, changes, fetch_from(tree))
    replayed = Tree.at(tree.root, Excerpt(excerpt))
    for change in changes:
        tree, replayed = tree.apply(change), replayed.apply(change)
        assert replayed.root == tree.root
    text = encode(excerpt).decode()
    assert {n for n in range(300) if f'"secret-{n}"' in text} == set(removed)


def test_an_excerpt_cannot_stand_in_for_what_it_hides():
    tree = filled(5)
    excerpt = make_excerpt(tree.root, [Change("remove", "big/secret-1", file(1))], fetch_from(tree))
    with pytest.raises(BadEvidence, match="only its hash"):
        Tree.at(tree.root, Excerpt(excerpt)).apply(Change("write", "big/secret-2", None, file(9)))


@pytest.mark.parametrize(
    "change",
    [
        Change("write", "big/secret-1", None, file(9)),
        Change("write", "big/secret-1", file(2), file(9)),
        Change("write", "missing/a", None, file(9)),
        Change("write", "big/secret-1/a", None, file(9)),
        Change("write", "big", FOLDER, file(9)),
        Change("remove", "big", FOLDER),
        Change("remove", "missing"),
        Change("chmod", "big/secret-1", file(1), file(9)),
        Change("mkdir", "a", None, file(9)),
        Change("write", "a", None, file(9), "b"),
        Change("rename", "big", None, FOLDER, "big/inner"),
        Change("rename", "big/secret-1", None, file(2), "a"),
        Change("rename", "big/secret-1", None, file(1), "big/secret-2"),
    ],
    ids=range(13),
)
def test_a_change_that_does_not_fit_is_refused(change):
    with pytest.raises(BadEvidence):
        filled(3).apply(change)
