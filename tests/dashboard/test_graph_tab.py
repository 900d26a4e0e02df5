"""The graph's tab, and the rows of delegates, grants and races, in Chromium."""

import re

from playwright.sync_api import expect

MARKUP = "<img src=x onerror=alert(1)>"
MIDPOINT = """(line) => {
  const { x, y } = line.getPointAtLength(line.getTotalLength() / 2).matrixTransform(line.getScreenCTM());
  return [x, y];
}"""


def test_an_edge_opens_its_records_when_served_and_in_a_report(site, serve, page):
    site.host("echo 0 >keys")
    with site.shell("--name", "lead", "--races", "record") as ask:
        ask("cat keys")
        ask(f"observer run --name '{MARKUP}\u202e' -- sh -c \"echo 1 >keys; echo >'{MARKUP}'\"")
        ask(f"echo 2 >keys; cat '{MARKUP}'")
        site("grant", "-o", site.out / "grant")
        site("grant", "--revoke", site.out / "grant")
    lead, helper = site.json("log")[-1]["id"], rf"{MARKUP}\u202e"
    site("dashboard", lead, "--export", site.out / "report.html")
    page.goto(url := serve().url)
    expect(page.locator("h1")).to_have_text(helper)
    for address in (url.partition("#")[0], (site.out / "report.html").as_uri()):
        page.goto(f"{address}#{lead}/graph")
        expect(page.locator(".node.chosen .name")).to_have_text("lead")
        expect(page.locator(".node.agent .name")).to_have_text(["lead", helper])
        expect(page.locator(".node.shared")).to_have_text(["keys", MARKUP])
        expect(page.locator(".attribution")).to_contain_text(re.compile(r"\d+ of \d+ actions carry.*1 delegate"))
        expect(page.locator(".claims")).to_contain_text("between a parent and its delegates")
        records = page.locator(".drawer .event .subject")

        # The middle of a loop's box is empty, so the click goes to the line itself.
        (line := page.locator(".loops .conflict .stroke")).scroll_into_view_if_needed()
        page.mouse.click(*line.evaluate(MIDPOINT))
        expect(records).to_have_text(["leadreadkeys", f"{helper}writekeys", "leadwritekeys"])
        page.keyboard.press("Escape")
        expect(page.locator(".meetings .row", has_text="lead overwrote")).to_be_focused()
        page.locator(".handle").first.press("ArrowDown")
        page.keyboard.press("Enter")
        expect(records).to_have_text([f"{helper}writekeys"])
        assert page.locator(".page img").count() == 0

        page.get_by_role("tab", name="Races").click()
        expect(page.locator(".event")).to_contain_text(f"overwrote a change by {helper} in record")
        page.get_by_role("tab", name="Mandates").click()
        expect(page.locator(".event .pill")).to_have_text(["allowed", "issued", "revoked"])
        expect(page.locator(".event").first).to_contain_text(helper)
        page.get_by_role("tab", name="Denials").click()
        expect(page.get_by_role("tabpanel")).to_contain_text("No request was denied")
