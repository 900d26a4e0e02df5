import json
import shutil
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    """Not for the whole session: Playwright keeps an event loop running in this thread."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "these tests need Chromium: run `scripts/setup tests`"
    expect.set_options(timeout=120_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=_QUIET)


@pytest.fixture
def page(browser):
    """It fails the test on a script's error, a dialog, or anything that the content policy had to stop."""
    with browser.new_context() as context:
        page, faults = context.new_page(), []
        page.set_default_timeout(120_000)
        page.on("pageerror", faults.append)
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda said: "Content Security Policy" in said.text and faults.append(said.text))
        yield page
    assert faults == []


@pytest.fixture
def serve(site):
    """Starts a dashboard, and gives its process with `url` set."""

    def stop(process):
        process.terminate()
        assert b"Traceback" not in process.communicate(timeout=60)[1]
        assert process.returncode == 0

    def start(*options, env=None):
        process = site.start("dashboard", "--json", *options, env=env)
        stack.callback(stop, process)
        process.url = json.loads(process.stdout.readline())["url"]
        return process

    with ExitStack() as stack:
        yield start
