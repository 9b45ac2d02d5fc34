"""Every link leads somewhere, and every number to exactly the rows that it counts."""

import html
import re
from collections import Counter
from urllib.parse import parse_qsl

import pytest

from listener.model.entries import Reject
from listener.web.questions import QUESTIONS
from tests.support.history import recording
from tests.web.site import serving

_LINK = re.compile(r'<a [^>]*href="([^"#]+)"[^>]*>(.*?)</a>', re.DOTALL)
REJECT = Reject(1, "no kind", "<b id=injected>")
_LISTS = ("failures", "allocations", "incidents", "gaps", "rejects")


async def crawl(site, starts, pages_of_a_shape):
    """Links have no end, so of those to one page with the same parameters, only the first few are followed.

    Each count on the pages that are read is checked. It returns how often each page was read, and each list counted.
    """
    waiting, shapes, visits, counted, totals = list(starts), Counter(), Counter(), Counter(), {}
    seen = set(waiting)
    for address in waiting:
        page, _, query = address.partition("?")
        shapes[shape := (page, *sorted({name for name, _ in parse_qsl(query)} - {"since", "until", "cluster"}))] += 1
        if shapes[shape] > (1 if page.startswith("api/") else pages_of_a_shape):
            continue
        visits[page] += 1
        answer = await site.get(f"/{address.removeprefix('./')}")
        if answer.content_type != "text/html":
            continue
        assert not re.search(r"<script|<style|<[^>]* (style|on\w+)=\"|<b id=injected", answer.body), address
        found = dict.fromkeys(map(html.unescape, re.findall(r'(?:href|src)="([^"#]+)"', answer.body)))
        assert not [link for link in found if re.match(r"/|\w+:", link)], "a proxy may put a path in front"
        waiting += [link for link in found if link not in seen]
        seen.update(found)
        for link, text in _LINK.findall(answer.body):
            if number := re.search(r"<b>([\d,]+)</b>", text):
                link = html.unescape(link)
                if link not in totals:
                    totals[link] = await rows_behind(site, link)
                    counted[link.partition("?")[0]] += 1
                assert int(number[1].replace(",", "")) == totals[link], f"{link} on {address}"
    return visits, counted


async def rows_behind(site, link):
    name, _, query = link.partition("?")
    assert name in _LISTS
    answer = await site.api(f"{name}?{query}&limit=1000")
    assert (answer["total"], answer["next"]) == (len(answer["items"]), None), link
    return answer["total"]


async def test_on_the_failures_of_both_schedulers(site):
    visits, counted = await crawl(
        site, ["./", "search?q=d", "job?cluster=nomad&namespace=default&name=deployment-revert"], 2
    )
    pages = {question.name for question in QUESTIONS if question.template} - {"overview", "rejects"}
    assert {*pages, "./", "usage.csv"} - set(visits) == set()
    assert {"failures", "allocations", "incidents", "gaps"} <= set(counted)


@pytest.mark.slow
async def test_on_more_work_than_fits_on_a_page(history, database_url):
    await history.store("nomad", recording("nomad/bulk-1.11"), cluster="bulk")
    await history.store("kubernetes", [*recording("kubernetes/kubelet-1.34"), REJECT], cluster="kubelet")
    async with serving(database_url) as site:
        visits, counted = await crawl(site, ["./?cluster=bulk", "./?cluster=kubelet&cause=exit_code"], 1)
        assert visits["rejects"] == counted["rejects"] == 1
        overview = await site.api("overview", cluster="bulk")
        for page in ("job", "node"):
            worst = overview[f"{page}s"][0]
            place = {name: worst[name] for name in ("cluster", "namespace", "name") if worst[name]}
            for period in ({}, overview["period"]):
                assert (await site.api(page, **place, **period))["failures_total"] == worst["failures"] > 50
