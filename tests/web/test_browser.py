"""`alloclog serve` in a real Chromium."""

import os
import re
from urllib.parse import urlencode

import pytest
import pytest_asyncio
from playwright.async_api import expect

from tests.support import payloads
from tests.support.browser import chromium
from tests.support.command import COMMAND
from tests.support.history import open_history
from tests.support.waiting import until
from tests.web.site import MARKUP, serving
from tools.lab.processes import Process, free_port

pytestmark = [pytest.mark.asyncio(loop_scope="module"), pytest.mark.slow_after_first]
TOKEN = "a-token-of-some-length"


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser(recorded_url, tmp_path_factory):
    port, log = free_port(), tmp_path_factory.mktemp("serve") / "log"
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("ALLOCLOG_", "PG"))}
    environment |= {"ALLOCLOG_DATABASE_URL": recorded_url, "ALLOCLOG_WEB_TOKEN": TOKEN}
    server = Process([*COMMAND, "serve", "--listen", str(port)], log, env=environment)
    try:
        async with chromium(f"http://127.0.0.1:{port}", TOKEN) as context:
            await until(lambda: f"at http://127.0.0.1:{port}/" in log.read_text())
            yield context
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
    paths += ["incidents", "reliability", "right-sizing", "health", "gaps"]
    for path in (*paths, f"why?{job}&job=crash-loop", "node?cluster=kubernetes&name=node-numa"):
        await page.goto(f"/{path}")
        assert await page.evaluate("document.documentElement.scrollWidth") <= 360, path
        cut_off = "[...document.querySelectorAll('.scroll')].filter(table => table.scrollWidth > table.clientWidth)"
        assert await page.evaluate(f"{cut_off}.length") == 0, path


async def test_the_form_takes_a_day_as_a_whole_and_survives_a_wrong_time(page, browser):
    await page.goto("/failures?cluster=nomad")
    total, day = await page.locator("h1").inner_text(), (await page.locator("tbody time").first.inner_text())[:10]
    for label in ("Since", "Until"):
        await page.get_by_label(label).fill(day)
    await page.get_by_role("button", name="Apply").click()
    await expect(page).to_have_url(re.compile(f"since={day}&until=.*T00:00:00Z"))
    await expect(page.locator("h1")).to_have_text(total)
    # The browser reports a 400 on its console, so this part has a page of its own.
    other = await browser.new_page()
    await other.goto("/failures?typed=1&cluster=nomad&job=exit-3&since=soon")
    await other.get_by_label("Since").fill(day)
    await other.keyboard.press("Enter")
    await expect(other.locator("h1")).to_have_text("1 failure")
    await other.close()


async def test_an_old_failure_opens_its_node_as_it_was_then(browser, postgres):
    def ended(version, second, name, code):
        state = payloads.container(payloads.terminated(second - 5, second, code))
        created = {"creationTimestamp": payloads.rfc(second - 10)}
        return payloads.pod(version, second, "Failed" if code else "Succeeded", state, name=name, metadata=created)

    url = postgres.create_database(migrated=True)
    states = [payloads.node(1, 0, "True"), payloads.node(2, 50, "False"), payloads.node(4, 90, "True")]
    async with open_history(url) as history, serving(url) as site:
        await history.add("kubernetes", *states, ended(3, 60, "old", 1), ended(5, 5 * 86_400, "recent", 0))
        page = await browser.new_page()
        await page.goto(f"{site.url}/why?cluster=test&namespace=ns&job=old&token={site.token}")
        await page.locator(".title").get_by_role("link", name="one", exact=True).click()
        await expect(page.locator(".gantt").first).to_contain_text("not ready")
        await expect(page.get_by_role("region", name="Failures")).to_contain_text("old")
        await page.get_by_role("link", name="Latest").click()
        await expect(page.locator("main")).to_contain_text("recent")
        await expect(page.locator("main")).not_to_contain_text("not ready")
        await page.close()
    postgres.drop_database(url)
