"""`alloclog serve` in a real Chromium."""

import os
import re
import shutil
from urllib.parse import urlencode

import pytest
import pytest_asyncio
from playwright.async_api import async_playwright, expect

from tests.support.command import COMMAND
from tests.support.waiting import until
from tests.web.site import MARKUP
from tools.lab.processes import Process, free_port

pytestmark = pytest.mark.asyncio(loop_scope="module")
TOKEN = "a-token-of-some-length"
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def chromium():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None and not os.environ.get("CI"):
        pytest.skip("Chromium is not on PATH")
    assert program, "Chromium is not on PATH"
    return program


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser(chromium, recorded_url, tmp_path_factory):
    port, log = free_port(), tmp_path_factory.mktemp("serve") / "log"
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("ALLOCLOG_", "PG"))}
    environment |= {"ALLOCLOG_DATABASE_URL": recorded_url, "ALLOCLOG_WEB_TOKEN": TOKEN}
    server = Process([*COMMAND, "serve", "--listen", str(port)], log, env=environment)
    try:
        async with async_playwright() as playwright:
            launched = await playwright.chromium.launch(executable_path=chromium, args=QUIET)
            await until(lambda: f"at http://127.0.0.1:{port}/" in log.read_text())
            login = {"username": "anyone", "password": TOKEN}
            yield await launched.new_context(base_url=f"http://127.0.0.1:{port}", http_credentials=login)
            await launched.close()
    finally:
        server.kill()
    assert len(log.read_text().splitlines()) == 1


@pytest_asyncio.fixture(loop_scope="module")
async def page(browser):
    """A console message, as for a refused style or a failed request, or a dialog fails the test."""
    opened, troubles = await browser.new_page(), []
    for event in ("console", "pageerror", "dialog"):
        opened.on(event, lambda trouble: troubles.append(trouble))
    yield opened
    await opened.close()
    assert troubles == []


async def test_three_clicks_lead_from_the_overview_to_a_failed_run_s_log(page):
    await page.goto("/")
    await page.locator(".ranking").get_by_role("link", name=re.compile("^crash-loop nomad")).click()
    await page.locator(".gantt").get_by_role("link").click()
    await page.get_by_role("link", name="Logs").click()
    line = page.locator("#logs").get_by_text("fatal: shard 7 is locked", exact=True).first
    await expect(line).to_be_in_viewport()


async def test_markup_in_names_messages_and_logs_shows_as_text(page):
    async def shows_text(selector):
        await expect(page.locator(selector).first).to_contain_text(MARKUP)
        assert await page.locator("script, #injected, main img").count() == 0

    await page.goto(f"/?{urlencode({'cluster': MARKUP})}")
    await shows_text(".message:has-text('onerror')")
    await page.get_by_role("searchbox").fill(MARKUP)
    await page.keyboard.press("Enter")
    await shows_text(".hits")
    await page.locator(".hits a").first.click()
    await shows_text("h1")
    await page.get_by_role("link", name="Why did it fail?").click()
    for selector in ("h1", ".facts", ".timeline", ".log"):
        await shows_text(selector)
    await expect(page.locator(".log").first).to_contain_text("</li></ol><script>alert(1)</script>")
    await expect(page.locator(".log").first).to_contain_text("\\u202eesrever")
    await page.get_by_role("link", name="Revisions").click()
    await page.get_by_role("button", name="Compare").click()
    await shows_text("ins:has-text('onerror')")
    for path in ("node", "usage", "allocations"):
        await page.goto(f"/{path}?{urlencode({'cluster': MARKUP, 'name': MARKUP, 'by': 'job'})}")
        await shows_text("main")


async def test_the_keyboard_filters_and_the_url_keeps_it(page):
    await page.goto("/allocations")
    for key in ("Tab", "Enter", *["Tab"] * 8):  # Past the menu, the periods and two filters.
        await page.keyboard.press(key)
    await page.keyboard.type("exit-3\n")
    await expect(page).to_have_url(re.compile("job=exit-3"))
    await expect(page.locator("tbody tr")).to_have_count(1)


async def test_no_page_is_wider_than_a_phone(page):
    await page.set_viewport_size({"width": 360, "height": 700})
    await page.emulate_media(color_scheme="dark")
    job = "cluster=nomad&namespace=default"
    paths = ["", "failures", "allocations", "usage", "search?q=d", f"job?{job}&name=deployment-revert"]
    for path in (*paths, f"why?{job}&job=crash-loop", "node?cluster=kubernetes&name=node-numa"):
        await page.goto(f"/{path}")
        assert await page.evaluate("document.documentElement.scrollWidth") <= 360, path
