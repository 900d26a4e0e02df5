"""A run under a grant, with two delegates and one of theirs."""

import json

from tests.receipts.judges import holding, of_type, resource, strictly_valid
from tests.statements.judges import verify

SCRIPT = """
    observer run --name child -- sh -ec 'echo 1 > d/child; observer run --name grandchild -- touch d/grand' SECRET
    observer run --name sibling -- sh -ec '! echo 1 > top'
    ! observer run --name wider --max-bytes 2K -- true SECRET
"""


def test_each_agent_has_a_chain_that_links_to_its_parents(story, public_vectors):
    site, work = story.site, story.site.out / "family"
    (work / "d").mkdir(parents=True)
    site("grant", "--path", "d", "-o", site.out / "grant", cwd=work)
    grant = json.loads((site.out / "grant").read_text())["grant"]
    limits = ("--name", "parent", "--grant", site.out / "grant", "--max-bytes", "1K")
    site.agent(SCRIPT.replace("SECRET", story.secret), *limits, cwd=work)
    # The latest interval is a delegate's.
    path = site.export("-C", work, "--format", "receipts", name="family.jsonl")
    parent, child, sibling, grandchild = strictly_valid(path.read_bytes(), story.pem.read_text(), public_vectors)

    for above, below in ((parent, child), (parent, sibling), (child, grandchild)):
        link = below[0]["delegation"]
        (starting,) = (each for each in above if each["id"] == link["parent_receipt_id"])
        assert resource(starting) == below[0]["chain"]["chain_id"]
        assert link["parent_chain_id"] == starting["chain"]["chain_id"]
    refusal = of_type(parent, "observer.agent.delegate")[-1]
    assert (resource(refusal), refusal["outcome"]["status"]) == ("wider", "failure")
    assert not of_type(parent, "filesystem.file.create")
    reference = f"urn:observer:grant:{grant['id']}"
    assert of_type(grandchild, "filesystem.file.create")[0]["authorization"] == {
        "scopes": ["write:d"],
        "granted_at": grant["issued"],
        "expires_at": grant["expires"],
        "grant_ref": reference,
    }
    assert reference in of_type(sibling, "filesystem.file.modify")[0]["outcome"]["error"]

    status, report = verify(path, "--key", story.pem)
    assert (status, [each["name"] for each in report["chains"]]) == (
        0,
        ["parent", "child", "sibling", "child/grandchild"],
    )
    for gone, fault in ((parent, "not in the file"), (child, "is missing"), (grandchild, "is missing")):
        mark = f'"chain_id":"{gone[0]["chain"]["chain_id"]}"'
        (part := site.out / "part.jsonl").write_text(
            "\n".join(x for x in path.read_text().split("\n") if mark not in x)
        )
        status, refused = verify(part, "--key", story.pem)
        assert (status, fault in refused["blocks"][0]) == (1, True), refused

    opened = site.json("disclose", report["chains"][0]["id"][-32:], "--key", story.private)["values"]
    assert [each["parameters"]["command"][-1] for each in opened[1:]] == [story.secret, "! echo 1 > top", "d/grand"]
    assert holding(story.secret, path, *site.home.rglob("*")) == []
