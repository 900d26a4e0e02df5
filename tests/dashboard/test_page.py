"""The page and the report, in Chromium."""

import json
import re

import pytest
from playwright.sync_api import expect

from journal.errors import Denied
from tests.support.witnesses import OurWitness

MARKUP = "<img src=x onerror=alert(1)>"
SCRIPT = "</script><script>alert(2)</script><!--"
# Each name, and the text that it must come to.
NAMES = {
    MARKUP: MARKUP,
    "café \"&amp;' {{x}}": "café \"&amp;' {{x}}",
    "line\nbreak\x1b[31m": r"line\nbreak\x1b[31m",
    "photo\u202egnp.sh": r"photo\u202egnp.sh",
    b"stray\xff": r"stray\xff",
}


def tab(page, name):
    page.get_by_role("tab", name=name).click()


def paths(page):
    return page.locator(".rows .path")


def report(site, page, *options):
    manifest = site.json("dashboard", "--export", site.out / "report.html", *options)
    page.context.set_offline(True)
    page.goto((site.out / "report.html").as_uri())
    return manifest


@pytest.mark.parametrize("is_served", [True, False])
def test_what_an_agent_wrote_is_only_ever_text(site, client, serve, page, is_served):
    with client.open(site.workspace, name="<b>agent", deny=["*.key"]) as interval:
        for name in NAMES:
            interval.write(name, f"{SCRIPT}\n\u2066{MARKUP}\x07".encode() + b"\xfe\n")
        with pytest.raises(Denied):
            interval.write(f"{MARKUP}\u202e.key", b"")
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    if is_served:
        page.goto(url := serve().url)
    else:
        report(site, page)
    expect(page.locator("h1")).to_have_text("<b>agent")
    expect(page.locator(".line.added code")).to_have_text([SCRIPT, rf"\u2066{MARKUP}\x07\xfe"] * len(NAMES))
    assert sorted(paths(page).all_text_contents()) == sorted(NAMES.values())
    expect(page.locator(".card").first).to_contain_text(re.compile("Verified.*the broker's own pins"))
    for name, text in (("Step", MARKUP), ("Denials", rf"{MARKUP}\u202e.key"), ("Evidence", "every change redone")):
        tab(page, name)
        expect(page.get_by_role("tabpanel")).to_contain_text(text)
        assert page.locator(".page").locator("img, b, script").count() == 0
        assert page.locator("main").text_content().replace("\u202f", " ").isprintable()
    if is_served:
        origin, _, token = url.partition("#token=")
        assert all(each.startswith(origin) and token not in each.partition("#")[0] for each in requests)
        assert token not in page.url and page.context.cookies() == []
        page.reload()
        expect(page.get_by_role("tabpanel")).to_contain_text("every change redone")
    else:
        assert requests == [(site.out / "report.html").as_uri()]


def test_a_run_is_shown_whole_and_by_keyboard(site, serve, page):
    site.host(r"git init -q; echo build/ >.gitignore; printf 'a\nb\nc\n' >app; git add .; git commit -qm first")
    script = "sed -i s/b/B/ app; echo x >draft; rm draft; mkdir build; echo SECRET >build/out; git add app"
    fetch = "curl -s http://refused.invalid/ || true"
    site.agent(f"{script}; {fetch}", "--name", "coder", "--allow-host", "allowed.invalid")
    page.goto(serve().url)
    expect(paths(page)).to_have_text(["app"])
    expect(page.locator(".line:not(.hunk)")).to_have_text(["11a", "2b", "2B", "33c"])
    expect(page.locator(".card strong")).to_have_text(["Verified", "Flagged", "None", "Sandboxed"])
    page.get_by_role("button", name="build/ (ignored)").press("Enter")
    expect(paths(page)).to_have_text(["app", "build/out"])
    page.get_by_role("tab", name="Net change").press("ArrowRight")
    page.keyboard.press("Enter")
    expect(page.locator(".author").first).to_be_visible()
    page.keyboard.press("/")
    page.keyboard.type("removed draft")
    expect(paths(page)).to_have_text(["draft"])
    page.locator("summary").press("Enter")
    expect(page.locator(".line.removed code")).to_have_text("x")
    page.get_by_role("button", name="Connections: 1").press("Enter")
    expect(page.locator(".event")).to_contain_text(re.compile("refused.*refused.invalid:80"))

    assert report(site, page)["folded"] > 0
    expect(page.locator(".notice")).to_contain_text(re.compile("holds file contents.*git's own or ignored files"))
    assert "SECRET" not in (site.out / "report.html").read_text()


def test_an_open_interval_refreshes_and_names_its_gaps(site, serve, page):
    site("open")
    site("write", "first", stdin=b"1\n")
    page.goto(serve().url)
    expect(page.locator(".card").first).to_contain_text("Not sealed yet")
    page.locator("summary").click()
    site.kill_broker()
    site("write", "second", stdin=b"2\n")
    expect(paths(page)).to_have_text(["first", "second"])
    expect(page.locator(".line.added code")).to_have_text(["2"])
    site.host("echo mine >by-hand")
    site("seal", status=3)
    expect(page.locator(".card").first).to_contain_text("Authentic, incomplete")
    tab(page, "Gaps")
    expect(page.locator(".event", has_text="crash").first).to_contain_text(re.compile("from .*, for .*incomplete"))
    expect(page.locator(".event", has_text="outside-change")).to_contain_text("by-hand")
    assert page.locator(".shade").count() > 0


def test_verification_is_against_the_given_pins(site, client, serve, page):
    with client.open(site.workspace) as interval:
        interval.write("file", b"")
    pins = json.loads(site.trust().read_text())
    page.goto(serve("--trust", site.out / "trust.json").url)
    expect(page.locator(".card").first).to_contain_text(re.compile("Verified.*your trust file"))
    (site.out / "other.json").write_text(json.dumps(pins | {"keys": ["11" * 32]}))
    url = serve("--trust", site.out / "other.json").url
    page.goto(url.partition("#")[0])
    expect(page.get_by_role("alert")).to_contain_text("open the whole address")
    page.goto(url)
    expect(page.locator(".card strong").first).to_have_text("Does not verify")
    expect(page.locator(".state").first).to_have_text("Does not verify")


def test_cosignatures_are_checked_and_a_missing_quorum_is_not_verified(site, serve, page, request):
    witness = OurWitness(site)
    request.addfinalizer(witness.stop)
    witness.add(site.trust())
    site("broker", "stop")
    (site.home / "broker.toml").write_text(f"operator = 'us'\nwitnesses = [{witness.setting('them')}]")
    site("open")
    site("seal")
    page.goto(serve().url)
    expect(page.locator(".card").nth(2)).to_contain_text(re.compile("1 of 1 cosigned.*1 independent"))
    expect(page.locator(".card strong").first).to_have_text("Verified")
    pins = json.loads(site.trust().read_text())
    stranger = site("witness", "key", "--home", site.out / "stranger", "--name", "stranger.example/w").stdout.strip()
    (site.out / "other.json").write_text(json.dumps(pins | {"witnesses": [{"key": stranger}]}))
    report(site, page, "--trust", site.out / "other.json")
    expect(page.locator(".card strong")).to_contain_text(["Short of witnesses", "0 of 1 cosigned"])


def test_a_report_keeps_to_its_budget_and_says_what_it_lacks(site, client, page):
    with client.open(site.workspace) as interval:
        interval.write("a-large", b"too long to embed\n" * 1000)
        interval.write("b-binary", b"\0\1")
        interval.write("c-small", b"fits\n")
    manifest = report(site, page, "--budget", "1K")
    assert (manifest["embedded"], manifest["over_budget"]) == (2, 1)
    expect(page.locator(".notice")).to_contain_text("budget of 1,024 bytes. Left out: 1 over the budget")
    expect(page.locator(".diff")).to_contain_text(["Left out of this report", "Binary: 0 to 2 bytes", "fits"])
    assert "too long to embed" not in (site.out / "report.html").read_text()


def test_a_hundred_thousand_changes_stay_usable(site, client, serve, page):
    # Modes are the cheapest to change, and an open interval is not verified meanwhile.
    interval = client.open(site.workspace)
    for turn in range(100):
        batch = interval.batch()
        for name in (f"file-{number:03}" for number in range(1000)):
            if turn in (0, 99):
                batch.write(name, b"version %d\n" % turn)
            else:
                batch.chmod(name, 0o600 + turn % 2)
        batch.apply()
    page.goto(serve().url)
    tab(page, "Step")
    expect(page.locator(".range")).to_have_text("1–100 of 100,000")
    page.get_by_label("Last page").click()
    expect(page.locator(".range")).to_have_text("99,901–100,000 of 100,000")
    assert page.locator("*").count() < 3000
    page.get_by_label("Filter").fill("file-777")
    expect(paths(page)).to_have_text(["file-777"] * 100)
    page.locator("summary").last.click()
    expect(page.locator(".line:not(.hunk) code")).to_have_text(["version 0", "version 99"])


def test_every_interval_is_listed_and_a_run_covers_its_shared_workspace(site, client, serve, page):
    (shared := site.out / "shared").mkdir()
    site.agent(f"echo here >own; echo there >{shared}/theirs", "--share", shared, "--name", "sharing")
    oldest = site.json("show")["id"]
    for _ in range(50):
        client.open(site.workspace).seal()
    page.goto(url := serve().url)
    expect(page.locator(".interval")).to_have_count(50)
    page.goto(f"{url.partition('#')[0]}#{oldest}")
    expect(paths(page)).to_have_text(["own", f"{shared}/theirs"])
    expect(page.locator(".line.added code")).to_have_text(["here", "there"])
    expect(page.locator(".card strong").first).to_have_text("Verified")
