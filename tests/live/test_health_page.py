"""The health page, in a real Chromium, through the life of a recording."""

import asyncpg
import pytest

from listener.analysis import health
from tests.live.support import following
from tests.support.browser import chromium
from tests.support.waiting import until
from tests.web.site import serving


@pytest.mark.slow
async def test_both_clusters_go_from_connected_to_retired(
    alloclog, database_url, nomad, kubernetes, kubelet, namespace, tmp_path, monkeypatch
):
    await nomad.create_namespace(namespace)
    config = tmp_path / "alloclog.toml"
    config.write_text(f"""
        nomad = [{{name = "farm", address = "{nomad.url}", namespaces = ["{namespace}"]}}]
        kubernetes = [{{name = "cloud", kubeconfig = "{kubernetes.reader_kubeconfig}", namespaces = ["{namespace}"]}}]
    """)
    listener = alloclog.start("--config", config)
    await following(alloclog, "events", f"pods/{namespace}", f"events/{namespace}")
    async with serving(database_url) as site, chromium(site.url, site.token) as browser:
        page = await browser.new_page()
        await page.goto(f"/?token={site.token}")

        async def both_read(status):
            async def is_shown():
                await page.goto("/health")
                return (
                    await page.get_by_role("region", name="Clusters").locator(".state").all_inner_texts()
                    == [status] * 2
                )

            await until(is_shown)

        await both_read("connected")

        blocker = await asyncpg.connect(database_url)
        with monkeypatch.context() as patch:
            patch.setattr(health, "MAX_LAG_SECONDS", 1)
            await blocker.execute("BEGIN; LOCK alloclog_data.revisions IN EXCLUSIVE MODE")
            await nomad.run("waits", namespace=namespace)
            await kubelet.create_pod("waits", namespace)
            await both_read("behind")
            await blocker.close()
        await both_read("connected")

        listener.stop()
        await both_read("interrupted")
        await page.get_by_role("row", name="farm").get_by_role("link", name="1", exact=True).click()
        assert "no listener is following this stream" in await page.locator("tbody").inner_text()

        for cluster in ("farm", "cloud"):
            alloclog("db", "retire", cluster)
        await both_read("retired")
