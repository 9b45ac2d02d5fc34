"""The page that compares an allocation's revisions."""

import re


async def test_nomad_s_events_are_shown_without_their_keys(site, recorded):
    [own] = await recorded.one("SELECT id FROM allocations WHERE cluster = 'nomad' AND job = 'crash-loop'")
    page = await site.page("/revisions", cluster="nomad", id=own, before=1, after=4)
    assert re.search(r"<code>TaskStates\.\w+\.Events</code>", page)
    assert "Received: Task received by client" in page
    assert not re.findall(r".{0,60}\d{19}", page)
