"""Every link leads somewhere, and every number to exactly the rows that it counts."""

import html
import re
from collections import Counter
from urllib.parse import parse_qsl

import pytest

from listener.model.entries import Reject
from listener.web.questions import QUESTIONS
from tests.sources.mesos.support import capture
from tests.support.history import recording, stamped
from tests.support.recordings import records
from tests.web.site import serving

_LINK = re.compile(r'<a [^>]*href="([^"#]+)"[^>]*>(.*?)</a>', re.DOTALL)
REJECT = Reject(1, "no kind", "<b id=injected>")
_LISTS = ("failures", "allocations", "incidents", "gaps", "rejects")
_THINGS = ("incident", "job", "node", "allocation", "instance", "revisions")


def subject_of(address):
    """What a page is of, whatever its period and filters. A list is of its cluster, and of its kinds of filters."""
    page, _, query = address.partition("?")
    given = dict(parse_qsl(query))
    if page in (*_THINGS, "why"):
        return page, *map(given.get, ("cluster", "namespace", "job", "name", "id", "cursor"))
    filters = sorted(given.keys() - {"since", "until", "cluster", "cursor"})
    return page, given.get("cluster"), *(filters or [given.get("cursor")])


def shape_of(address):
    page, _, query = address.partition("?")
    return page, *sorted({name for name, _ in parse_qsl(query)} - {"since", "until", "cluster"})


async def crawl(site, starts, sample=None):
    """Follows every link on the page of everything that can be reached, and checks every count on each page it opens.

    Periods and filters combine without end, so the links of a subject are followed from the first of its pages. With
    `sample`, only so many addresses of each shape are opened. It returns how often each page was opened, and how often
    each list was counted.
    """
    waiting, shapes, visits, counted, totals = list(starts), Counter(), Counter(), Counter(), {}
    seen, read = set(waiting), set()
    for address in waiting:
        page = address.partition("?")[0]
        shapes[shape := shape_of(address)] += 1
        if sample and shapes[shape] > (1 if page.startswith("api/") else sample):
            continue
        visits[page] += 1
        answer = await site.get(f"/{address.removeprefix('./')}")
        if answer.content_type != "text/html":
            continue
        assert not re.search(r"<script|<style|<[^>]* (style|on\w+)=\"|<b id=injected", answer.body), address
        found = dict.fromkeys(map(html.unescape, re.findall(r'(?:href|src)="([^"#]+)"', answer.body)))
        assert not [link for link in found if re.match(r"/|\w+:", link)], "a proxy may put a path in front"
        if sample or subject_of(address) not in read:
            read.add(subject_of(address))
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
        site, ["./", "search?q=d", "job?cluster=nomad&namespace=default&name=deployment-revert"], sample=2
    )
    pages = {question.name for question in QUESTIONS if question.template} - {"overview", "rejects"}
    assert {*pages, "./", "usage.csv"} - set(visits) == set()
    assert {"failures", "allocations", "incidents", "gaps"} <= set(counted)


@pytest.mark.slow
async def test_on_more_work_than_fits_on_a_page(history, database_url):
    await history.store("nomad", recording("nomad/bulk-1.11"), cluster="bulk")
    await history.store("kubernetes", [*recording("kubernetes/kubelet-1.34"), REJECT], cluster="kubelet")
    async with serving(database_url) as site:
        visits, counted = await crawl(site, ["./?cluster=bulk", "./?cluster=kubelet&cause=exit_code"], sample=1)
        assert visits["rejects"] == counted["rejects"] == 1
        overview = await site.api("overview", cluster="bulk")
        for page in ("job", "node"):
            worst = overview[f"{page}s"][0]
            place = {name: worst[name] for name in ("cluster", "namespace", "name") if worst[name]}
            for period in ({}, overview["period"]):
                assert (await site.api(page, **place, **period))["failures_total"] == worst["failures"] > 50


def some_nomad_jobs():
    """A rollout that was reverted, a preemption, and a job that was never placed."""
    jobs = ("deployment-revert", "preemption-victim", "preemption-winner", "placement-memory")
    frames = [
        frame | {"Events": [event for event in frame["Events"] if event["Topic"] == "Node" or names(event, jobs)]}
        for frame in records("nomad/failures-1.11")
        if frame.get("Events")
    ]
    return stamped("nomad", [frame for frame in frames if frame["Events"]])


def names(event, jobs):
    return not {event["Key"], *(event["FilterKeys"] or ())}.isdisjoint(jobs)


# The links grow faster than the jobs do, so these recordings are small.
SMALL = {
    "nomad": some_nomad_jobs,
    "kubernetes": lambda: recording("kubernetes/kubelet-1.34-pressure"),
    "mesos": lambda: stamped("mesos", capture("stream-1.9-failover-failed-task.ndjson")),
}


@pytest.mark.slow
@pytest.mark.parametrize("scheduler", SMALL)
async def test_every_link_of_every_page(history, database_url, scheduler):
    await history.store(scheduler, SMALL[scheduler]())
    async with serving(database_url) as site:
        visits, counted = await crawl(site, ["./"])
    [allocations] = await history.one("SELECT count(*) FROM allocations")
    assert visits["revisions"] >= allocations > 0
    assert {"failures", "allocations", "incidents"} <= set(counted)
