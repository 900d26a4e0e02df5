import re

import pytest

from observer import Denied

OBSERVED = {"intervals", "requests", "denied", "denial_rate", "elapsed_seconds"}


def figures(site, *options):
    groups = site.json("stats", *options)["groups"]
    for group in groups:
        assert {name for name, figure in group["figures"].items() if figure["source"] == "observed"} == OBSERVED
        assert {figure["source"] for figure in group["figures"].values()} == {"observed", "self-reported"}
    values = [{name: figure["value"] for name, figure in group["figures"].items()} for group in groups]
    return {
        tuple(group["labels"].values()): given | {"shared": group["shared"]}
        for group, given in zip(groups, values, strict=True)
        if given.pop("elapsed_seconds") > 0
    }


def given(group):
    return {name: value for name, value in group.items() if value is not None}


def test_figures_are_grouped_marked_and_never_invented(site, client):
    labels = {"model": "a", "role": "coder", "harness": "h", "task": "t"}
    with client.open(site.workspace, deny=["no"]) as interval:
        interval.write("f", b"1")
        with pytest.raises(Denied):
            interval.write("no", b"1")
        interval.note("proposal", tokens=100, cost=0.5, space=(800, 1000), hypotheses=10, budget=5000)
        interval.note("rejection", **labels)
        interval.note("repair", tokens=200, budget=5000)
        interval.note("proposal", space=100)
        interval.note("verification", tokens=100, cost=1.5, hypotheses=4)
    with client.open(site.workspace) as interval:
        interval.note("proposal", **labels, space=(2**69, 2**70), seconds=3)
        interval.note("proposal")
        interval.note(role="critic", tool="Read", hypotheses=3)
    client.open(site.workspace, name="silent").seal()

    groups = figures(site)
    assert given(groups["a", "coder", "h", "t"]) == pytest.approx(
        {
            "intervals": 2,
            "shared": 1,
            "requests": 2,
            "denied": 1,
            "denial_rate": 0.5,
            "proposals": 4,
            "rejections": 1,
            "rejection_rate": 0.25,
            "repairs": 1,
            "verifications": 1,
            "budget": 5000,
            "tokens": 400,
            "cost": 2,
            "seconds": 3,
            "verification_share_of_tokens": 0.25,
            "verification_share_of_cost": 0.75,
            "space_narrowed": (0.9 + 0.5) / 2,
            "hypotheses_narrowed": 0.6,
        }
    )
    unasked = {"intervals": 1, "requests": 0, "denied": 0}
    assert given(groups["a", "critic", "h", "t"]) == unasked | {"shared": 1, "tool_calls": 1}
    assert given(groups[None, None, None, None]) == unasked | {"shared": 0}
    by_model = figures(site, "--by", "model", "--agent", "client")
    assert [(key, group["intervals"], group["shared"]) for key, group in by_model.items()] == [(("a",), 2, 0)]

    coder, _, silent = site("stats").stdout.split("\n\n")
    assert coder.startswith("model a, role coder, harness h, task t (self-reported)\n")
    assert re.search(r"denial rate +50.0%  observed\n.*rejection rate +25.0%  self-reported\n", coder, re.DOTALL)
    assert re.search(r"repairs +missing  self-reported\n", silent)
