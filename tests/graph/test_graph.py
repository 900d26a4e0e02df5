"""`observer graph`, on real runs."""

import re
import socket

import pytest

from journal.errors import Denied


class Graph(dict):
    """As `--json` gives it, with names in place of ids."""

    def __init__(self, site, *arguments, **options):
        super().__init__(site.json("graph", *arguments, **options))
        self.agents = {agent["label"]: agent for agent in self["agents"]}
        self.resources = {resource["label"]: resource for resource in self["resources"]}
        self.names = {node["id"]: node["label"] for node in (*self["agents"], *self["resources"])}
        self.unseen = {each["channel"]: {self.names[agent] for agent in each["agents"]} for each in self["unseen"]}

    def _ends(self, edge):
        ends = (self.names[edge[key]] for key in ("source", "target", "resource") if key in edge)
        return (*ends, *([edge["ending"]] if "ending" in edge else []))

    def edges(self, kind):
        return [self._ends(edge) for edge in self["edges"] if edge["kind"] == kind]

    def behind(self, kind, *ends):
        (edge,) = (edge for edge in self["edges"] if edge["kind"] == kind and self._ends(edge) == ends)
        actions = (self["actions"][number] for number in edge["actions"])
        return [(self.names[action["agent"]], action["op"], action["outcome"]) for action in actions]


def test_a_family_with_its_conflicts_and_what_it_hides(site):
    site.host("for name in keys notes mine; do echo 0 >$name; done; mkdir cache")
    with site.shell("--name", "lead", "--scratch", "cache") as ask:
        ask("cat keys mine")
        ask("observer run --name first -- observer run --name inner -- sh -c 'echo 1 >draft; mv draft keys'")
        assert "Stale" in ask("sh -c 'echo 2 >keys'")
        ask("cat keys; observer run --name wide --allow-host wider.invalid -- true")
        assert "cannot see" in ask("cp /bin/true /tmp/own; observer run --name unborn -- /tmp/own")
        site.host("echo edited >mine")
        assert "Stale" in ask("sh -c 'echo 2 >mine'")
        with site.shell("--name", "careless", "--races", "record") as other:
            other("cat notes")
            ask("echo lead >notes; sync notes")
            other("echo careless >notes")
        assert Graph(site).unseen["open"] == {"lead"}
    inner = next(each["id"] for each in site.json("log") if each["name"] == "first/inner")
    graph = Graph(site, inner[:8])
    assert [(name, agent["role"], agent["status"]) for name, agent in graph.agents.items()] == [
        ("lead", "family", "complete"),
        ("first", "family", "complete"),
        ("first/inner", "chosen", "complete"),
        ("unborn", "family", "not started"),
        ("careless", "met", "complete"),
        ("outside", "outside", ""),
    ]
    assert graph.edges("delegation") == [("lead", "first"), ("first", "first/inner"), ("lead", "unborn")]
    assert graph.edges("conflict") == [
        ("first/inner", "lead", "keys", "prevented"),
        ("outside", "lead", "mine", "prevented"),
        ("lead", "careless", "notes", "lost"),
    ]
    assert graph.behind("conflict", "first/inner", "lead", "keys", "prevented") == [
        ("lead", "read", "accepted"),
        ("first/inner", "rename", "accepted"),
        ("lead", "write", "denied"),
    ]
    assert graph.edges("read-after-write") == [("first/inner", "lead", "keys")]
    assert set(graph.resources) == {"keys", "mine", "notes"}
    assert [op for _, op, _ in graph.behind("write", "first/inner", "keys")] == ["write", "rename"]
    counted = graph["attribution"]
    assert counted["without"] == {"delegate": 4}
    assert counted["fraction"] == (len(graph["actions"]) - 4) / len(graph["actions"])
    assert graph.unseen["pipes"] == {"lead", "first", "first/inner"}
    assert "lead" in graph.unseen["scratch"] and "careless" not in graph.unseen["scratch"]
    text = site("graph", inner, "--date", "relative").stdout
    assert re.search(r"inner .*, began \d+ \w+ ago\n", text)
    assert re.search(r"keys\n.*lead +read.*\n.*inner +write  record \d+\n.*lead +denied \(stale\), read", text)
    for part in (
        "lead could not overwrite a change by first/inner: keys",
        "scratch folders",
        "without one: 4 delegate",
    ):
        assert part in text


def test_runs_that_only_share_a_folder_or_a_host(site):
    trees = {name: site.out / name for name in ("a", "b", "c")}
    for folder in (vault := site.out / "vault", *trees.values()):
        folder.mkdir()
    (vault / "keys").write_text("")
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        for name, tree in trees.items():
            save = f"(cat {vault}/keys; echo {name}) >{vault}/new; mv {vault}/new {vault}/keys; echo >own"
            call = f"; curl -sm 0.2 http://127.0.0.1:{port}/ || true" if name != "b" else ""
            site.agent(save + call, "--name", name, "--share", vault, "--forward", str(port), cwd=tree)
    for name in ("a", "c"):
        graph = Graph(site, cwd=trees[name])
        keys = f"{vault}/keys"
        assert [(label, agent["is_whole"]) for label, agent in graph.agents.items()] == [(n, True) for n in trees]
        assert graph.edges("read-after-write") == [("a", "b", keys), ("b", "c", keys)]
        shared = {label: each["kind"] for label, each in graph.resources.items() if len(each["agents"]) > 1}
        (host,) = (label for label in shared if label.endswith(f":{port}"))
        assert shared == {keys: "file", host: "host"} and len(graph.resources) == 5
        assert graph.edges("connect") == [("a", host), ("c", host)]
    narrowed = Graph(site, trees["b"], cwd=trees["a"])
    assert list(narrowed.agents) == ["a", "b"] and list(narrowed.resources) == [f"{trees['b']}/own"]
    assert narrowed.behind("write", "b", f"{trees['b']}/own")[0] == ("b", "write", "accepted")
    assert narrowed["attribution"] == graph["attribution"]


def test_a_read_is_tied_to_its_real_writer_however_far_back(site, client):
    def write(name, *paths, top=site.workspace, content=b"same"):
        with client.open(top, name=name) as interval:
            for path in paths:
                interval.write(path, content)

    site.host("mkdir sub old")
    write("overwritten", "again", "reverted")
    write("author", "again", "moved", "old/carried", "mode")
    write("editor", "reverted", content=b"other")
    write("nested", "inner", top=site.workspace / "sub")
    with client.open(site.workspace, name="mover") as interval:
        interval.rename("moved", "arrived")
        interval.rename("old", "new")
        interval.chmod("mode", 0o600)
    site.host("printf same >reverted")
    with client.open(site.workspace, name="holder"):
        write("joined", "through-prefix", top=site.workspace / "sub")
    site.agent("cat again arrived new/carried mode reverted sub/inner sub/through-prefix", "--name", "reader")
    reader = site.json("show")["id"]
    graph = Graph(site)
    assert {(path, writer) for writer, _, path in graph.edges("read-after-write")} == {
        *((path, "author") for path in ("again", "arrived", "new/carried", "mode")),
        ("sub/inner", "nested"),
        ("sub/through-prefix", "joined"),
    }
    assert "overwritten" not in graph.agents and not graph.agents["author"]["is_whole"]
    assert "author" in graph.unseen["reads"] and "reader" not in graph.unseen["reads"]

    for number in range(3):
        write(f"unrelated {number}", f"elsewhere-{number}")
    assert Graph(site, reader) == graph
    assert set(Graph(site, reader, "--last", "2").agents) - set(graph.agents) == {"unrelated 1", "unrelated 2"}
    whole = Graph(site, "--history")
    assert {"overwritten", "unrelated 0"} < set(whole.agents) and Graph(site, "--since", "1h") == whole
    assert whole.edges("read-after-write") == graph.edges("read-after-write")
    # The writer's own graph looks ahead, also into the chain of the folder above.
    assert Graph(site, graph.agents["nested"]["id"]).edges("read-after-write") == [("nested", "reader", "inner")]


def test_a_displaced_version_is_a_conflict_and_a_gap_is_unseen(site):
    site.host("echo 0 >log")
    with site.shell("--name", "writer") as ask:
        ask("exec 3>>log")
        site.host("rm log")
        site("show")
        ask("ls; echo late >&3; exec 3>&-")
    graph = Graph(site)
    assert graph.edges("conflict") == [("outside", "writer", "log", "displaced")]
    assert ("outside", "gap", "gap") in graph.behind("conflict", "outside", "writer", "log", "displaced")
    site("open", "--name", "client")
    site("broker", "stop")
    assert "gap:stopped" in Graph(site).unseen


def test_many_files_are_folded_and_names_stay_inert(site, client):
    name = 'a"]; evil -> n0 [label="\\N &lt;\x1b[31m\n\u202e'
    with client.open(site.workspace, name=name) as one, client.open(site.workspace, name="outside") as other:
        batch = one.batch()
        for folder in ("many", ".git", ".git/objects"):
            batch.mkdir(folder)
        for path in (*(f"many/{number}" for number in range(990)), ".git/objects/1", name):
            batch.write(path, b"")
        batch.apply()
        for path in (".git/objects/1", name, "own"):
            other.write(path, b"other")
        with pytest.raises(Denied):
            other.write("../escape", b"")
    text, dot = site("graph", "--color", "never").stdout, site("graph", "--dot").stdout
    for form in (text, dot):
        assert len(form.splitlines()) < 60 and form.replace("\n", "").isprintable()
        for part in ("981 more, not shared", "980 in many/", "3 of git's own", "998 of 999 actions", "(99.8%)"):
            assert part in form
        assert "unconfined client" in form and re.search("outside [0-9a-f]{6}", form)
    assert text.index(r"\x1b[31m\n\u202e", text.index("Shared resources")) < text.index("many/0") and "  own " in text
    statements = re.sub(r'"(?:[^"\\]|\\.)*"', '""', dot)
    assert "evil" not in statements and r"\\N &amp;lt;" in dot
    assert site("graph", "--all").stdout.count("many/") == 990
    assert "1 more agent: " in site("graph", "--top", "0").stdout
    assert ".git/objects/1\n" in site("graph", ".git").stdout


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("", 1, "no interval yet"),
        ("ffffffffffff", 2, "no interval"),
        ("--dot --json", 2, "only one"),
        ("--history --last 2", 2, "neither --last nor --since"),
    ],
)
def test_a_mistake_is_named(site, arguments, status, message):
    assert message in site("graph", *arguments.split(), status=status).stderr
