"""The page that compares an allocation's revisions."""

import re

from tests.support import payloads
from tests.web.site import serving


async def test_nomad_s_events_are_shown_without_their_keys(site, recorded):
    [own] = await recorded.one("SELECT id FROM allocations WHERE cluster = 'nomad' AND job = 'crash-loop'")
    page = await site.page("/revisions", cluster="nomad", id=own, before=1, after=4)
    assert re.search(r"<code>TaskStates\.\w+\.Events</code>", page)
    assert "Received: Task received by client" in page
    assert not re.findall(r".{0,60}\d{19}", page)


async def test_a_page_of_revisions_is_that_part_of_the_whole_history(site, recorded):
    [own] = await recorded.one("SELECT id FROM allocations WHERE cluster = 'nomad' AND job = 'crash-loop'")
    whole = (await site.api("revisions", cluster="nomad", id=own, limit=1000))["items"]
    assert await site.pages("revisions", cluster="nomad", id=own, limit=1) == whole
    assert len(whole) > 3


async def test_a_deletion_is_more_than_bookkeeping(history, database_url):
    await history.add("kubernetes", payloads.pod(1, 0, "Failed"), payloads.pod(2, 0, "Failed", change="DELETED"))
    async with serving(database_url) as site:
        page = await site.page("/revisions", cluster="test", id="p-uid", before=1, after=2)
    assert "At revision 2, it was deleted." in page
    assert "bookkeeping" not in page
