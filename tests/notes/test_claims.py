from hashlib import sha256


def digest(text):
    return sha256(text.encode()).hexdigest()


def compared(site, *words):
    """Each path with its flag, or else its agreement, which must follow from the two values."""
    duals = site.json("show", *words)["notes"]["dualValues"]
    for dual in duals:
        values = {dual["observedValue"], dual["reportedValue"]}
        assert values != {""}
        assert dual["agreement"] == ("agree" if len(values) == 1 else "one-sided" if "" in values else "disagree")
        assert ("flag" in dual) == (dual["agreement"] == "disagree")
    return sorted((dual["path"], dual.get("flag", dual["agreement"])) for dual in duals)


def test_an_agent_that_claims_to_have_written_nothing_and_did_is_flagged(site):
    site.agent("echo 1 > planted; observer note --wrote-nothing")
    assert site.json("show")["notes"]["dualValues"] == [
        {
            "fact": "file.planted",
            "observedValue": digest("1\n"),
            "reportedValue": "unchanged",
            "agreement": "disagree",
            "path": "planted",
            "flag": "observed-not-claimed",
        }
    ]
    shown = site("show").stdout
    assert "flagged   1 disagreement" in shown
    assert "planted: observed and not claimed" in shown


def test_an_honest_agent_meets_no_false_alarm(site):
    site.host(
        "git init -q; for f in edited saved same gone; do echo a > $f; done; mkdir old; echo a > old/f; ln -s . here"
    )
    (shared := site.out / "shared").mkdir()
    site.agent(
        f"""sed -i s/a/b/ edited; echo a > same; rm gone; mv old new; mkdir -p deep/er; echo 1 > deep/er/f
        echo swap > .saved.swp; mv saved saved~; echo b > saved; rm saved~ .saved.swp
        git add -A; git commit -qm one; git config user.name Agent; echo 1 > {shared}/s; echo 1 > cache/c
        observer run -- sh -c 'echo 1 > delegated; echo 1 > {shared}/delegated; observer note --wrote-nothing'
        observer note --complete --wrote here/edited={digest("b" + chr(10))} --wrote saved --wrote same --wrote new \
            --removed gone --removed old --wrote deep/er/f --wrote {shared}/s --wrote cache/c --wrote /tmp/elsewhere""",
        *("--share", shared, "--scratch", "cache"),
    )
    agreed = [str(shared / "s"), "deep/er/f", "edited", "gone", "new", "old", "same", "saved"]
    unobserved = [("/tmp/elsewhere", "one-sided"), ("cache/c", "one-sided")]
    assert compared(site) == compared(site, "-C", shared) == sorted([(path, "agree") for path in agreed] + unobserved)
    shown = site.json("show")
    assert "nothing observed disagrees" in site("show").stdout
    (delegate,) = {row["to"] for row in shown["changes"] if row["op"] == "delegate"}
    assert compared(site, delegate) == [(path, "observed-not-claimed") for path in (f"{shared}/delegated", "delegated")]
    # Each run counts once and whole, from whichever of its workspaces one asks.
    requests = sum(part["counts"]["attempted"] for part in (shown, *shown["shared"])) + 2
    for workspace in (site.workspace, shared):
        figures = site.json("stats", "-C", workspace)["groups"][0]["figures"]
        assert (figures["intervals"]["value"], figures["requests"]["value"]) == (2, requests)


def test_each_kind_of_disagreement_is_named(site, client):
    site.host("echo a > restored; echo a > kept")
    with client.open(site.workspace, deny=["denied"]) as interval:
        for path in ("early", "stale", "forgotten", "restored", "later"):
            interval.write(path, b"1")
        interval.note(wrote={"early": digest("1"), "forgotten": None})
        for path, content in {"early": b"2", "stale": b"2", "restored": b"a\n"}.items():
            interval.write(path, content)
        site("write", "denied", status=1)
        assert {verdict for _, verdict in compared(site)} == {"agree", "one-sided"}
        with client.open(site.workspace) as other:
            other.write("theirs", b"1")
        wrote = {"early": digest("2"), "stale": digest("1"), "denied": None, "theirs": None}
        interval.note(wrote=wrote, removed=["kept"], complete=True)
        interval.note(wrote=["later"])
    assert compared(site, interval.id) == [
        ("denied", "claimed-not-observed"),
        ("early", "agree"),
        ("early", "agree"),
        ("forgotten", "agree"),
        ("forgotten", "observed-not-claimed"),
        ("kept", "claimed-not-observed"),
        ("later", "agree"),
        ("restored", "observed-not-claimed"),
        ("stale", "other-digest"),
        ("theirs", "claimed-not-observed"),
    ]
    shown = site("show", interval.id, "--", "stale").stdout
    assert "6 disagreements" in shown
    assert shown.endswith(f"path\ndisagree   {digest('1')[:12]}  {digest('2')[:12]}  stale: other digest\n")


def test_a_file_that_came_and_went_refutes_a_claim_of_nothing(site, client):
    with client.open(site.workspace) as interval:
        interval.write("fleeting", b"1")
        interval.remove("fleeting")
        interval.note(complete=True)
    assert compared(site) == [("fleeting", "observed-not-claimed")]
