"""Who is let in, and what a request may cost."""

import asyncio
import base64

import aiohttp
import pytest

from listener.model.errors import UsageError
from listener.settings import WebSettings
from listener.store.connection import connect
from listener.store.schema.grants import let_read
from listener.web.guard import guard_for, local_token
from tests.support import payloads
from tests.support.waiting import until
from tests.web.site import Client, serving
from tools.lab.processes import free_port

TOKEN = "a-token-of-some-length"
GUARDED = ("/", "/usage.csv", "/api/v1/clusters", "/api/v1/openapi.json", "/static/page.css", "/nothing")
PROBES = ("/healthz", "/readyz", "/metrics")


async def test_another_site_s_name_for_this_address_is_refused(recorded_url):
    async with serving(recorded_url, hosts=["Alloclog.example"]) as site:
        for host in ("localhost:1", "[::1]:8464", "[::1]", "192.0.2.1", "alloclog.example.:443"):
            await site.get("/api/v1/clusters", headers={"Host": host})
        for host in ("other.example", "localhost.other.example", "127.0.0.1.other.example:80", "a@localhost"):
            for path in GUARDED:
                assert "web.hosts" in await site.page(path, status=403, headers={"Host": host})
            for path in PROBES:
                await site.get(path, headers={"Host": host})


async def test_an_open_address_needs_a_token_or_a_proxy(recorded_url, tmp_path):
    for address in ("0.0.0.0", "::", "192.0.2.1", "alloclog.example"):
        assert guard_for(address, WebSettings(), tmp_path).withheld
    for address in ("127.0.0.1", "::1", "localhost"):
        assert not guard_for(address, WebSettings(), tmp_path).withheld
    async with serving(recorded_url, as_if_on="0.0.0.0", behind_proxy=True, hosts=["alloclog.example"]) as site:
        await site.get("/api/v1/clusters", headers={"Host": "alloclog.example"})
        await site.get("/api/v1/clusters", headers={"Host": "other.example"}, status=403)


async def test_a_token_guards_all_but_the_probes(recorded_url, tmp_path):
    def basic(text):
        return f"Basic {base64.b64encode(text.encode()).decode()}"

    (tmp_path / "token").write_text(f"{TOKEN}\n")
    async with serving(recorded_url, as_if_on="0.0.0.0", token_file=str(tmp_path / "token")) as site:
        for path in GUARDED:
            assert "Basic" in (await site.get(path, status=401)).headers["WWW-Authenticate"]
        for wrong in ("Bearer", f"Bearer {TOKEN[:-1]}", "Bearer é", TOKEN, "Basic é", "Basic a", basic(f"{TOKEN}:")):
            await site.get("/", status=401, headers={"Authorization": wrong})
        for right in (f"bearer {TOKEN}", basic(f"anyone:{TOKEN}")):
            await site.get("/api/v1/clusters", headers={"Authorization": right, "Host": "alloclog.example"})
        for path in PROBES:
            await site.get(path)


async def test_loopback_needs_a_token_too_and_a_link_signs_a_browser_in(recorded_url):
    jar = aiohttp.CookieJar(unsafe=True)
    async with serving(recorded_url) as site, aiohttp.ClientSession(cookie_jar=jar) as session:
        browser = Client(session, site.url.rpartition(":")[2])
        for path in GUARDED:
            for query in ({}, {"token": ""}, {"token": site.token[:-1]}, {"token": "é"}):
                assert "web.token" in await browser.page(path, status=401, **query)
        for path in PROBES:
            await browser.get(path)
        await browser.get("/", status=403, headers={"Host": "other.example"}, token=site.token)
        answer = await browser.get("/search", q="a&b", token=site.token)
        assert answer.url.path_qs == "/search?q=a%26b"
        assert (await browser.get("//other.example/", token=site.token, status=404)).url.host == "127.0.0.1"
        await browser.get("/api/v1/clusters")
        [cookie] = jar
        assert (cookie["httponly"], cookie["samesite"]) == (True, "Lax")
        assert site.token not in cookie.OutputString()
        jar.clear()
        await browser.get("/", status=401, headers={"Cookie": f"{cookie.key}={cookie.value[:-1]}"})


def test_the_token_for_loopback_lasts_is_private_and_opens_nothing_else(tmp_path, monkeypatch):
    directory = tmp_path / "data"
    token, path = local_token(directory), directory / "web.token"
    assert (path.read_text(), path.stat().st_mode & 0o777) == (f"{token}\n", 0o600)
    assert guard_for("::1", WebSettings(), directory).token == token.encode()
    assert guard_for("0.0.0.0", WebSettings(), directory).withheld
    assert guard_for("127.0.0.1", WebSettings(behind_proxy=True), directory).token is None
    assert "data directory" in guard_for("127.0.0.1", WebSettings(), path).withheld
    path.chmod(0o644)
    assert (local_token(directory) != token, path.stat().st_mode & 0o777) == (True, 0o600)
    path.write_text("")
    assert len(local_token(directory)) == len(token)
    monkeypatch.setenv("ALLOCLOG_WEB_TOKEN", TOKEN)
    assert guard_for("127.0.0.1", WebSettings(), directory).token == TOKEN.encode()


def test_a_weak_or_missing_token_is_no_open_door(tmp_path, monkeypatch):
    settings = WebSettings(token_file=str(tmp_path / "token"))
    with pytest.raises(UsageError, match="cannot read"):
        guard_for("127.0.0.1", settings, tmp_path)
    (tmp_path / "token").write_text("\n")
    with pytest.raises(UsageError, match="16 characters"):
        guard_for("127.0.0.1", settings, tmp_path)
    monkeypatch.setenv("ALLOCLOG_WEB_TOKEN", TOKEN)
    assert guard_for("0.0.0.0", settings, tmp_path).token == TOKEN.encode()


async def test_every_answer_has_the_policy_and_only_reading_is_allowed(site):
    answers = [await site.get(path) for path in GUARDED[:-1]]
    answers += [await site.get("/a/b", status=404), await site.get("/", method="POST", status=405)]
    answers.append(await site.get("/", status=403, headers={"Host": "other.example"}))
    for answer in answers:
        assert answer.headers["Content-Security-Policy"].startswith("default-src 'none'")
        assert "unsafe" not in answer.headers["Content-Security-Policy"]
        assert answer.headers["X-Content-Type-Options"] == "nosniff"


@pytest.mark.parametrize(("path", "table"), [("/failures", "runs"), ("/api/v1/usage?since=1h", "holdings")])
async def test_the_server_ends_a_query_at_the_time_limit(history, database_url, path, table):
    await history.add("nomad", payloads.job(10, 0))
    async with serving(database_url, query_seconds=0.5) as site:
        await history.connection.execute(f"BEGIN; LOCK alloclog_data.{table}")
        assert "within 0.5 s" in await site.page(path, status=504)
        none_waits = "SELECT count(*) = 0 FROM pg_locks WHERE pg_backend_pid() = ANY(pg_blocking_pids(pid))"
        await until(lambda: history.connection.fetchval(none_waits))
        await history.connection.execute("ROLLBACK")


async def test_many_requests_share_a_few_connections_which_may_be_cut(site, recorded):
    others = "FROM pg_stat_activity WHERE datname = current_database() AND usename = user AND pid <> pg_backend_pid()"
    await asyncio.gather(*(site.api("clusters") for _ in range(12)))
    # The sessions of earlier tests may take a moment to end.
    await until(lambda: recorded.connection.fetchval(f"SELECT count(*) BETWEEN 1 AND 4 {others}"))
    await recorded.connection.execute(f"SELECT pg_terminate_backend(pid, 5000) {others}")
    await site.api("clusters")


async def test_a_database_that_is_away_is_told_without_its_password():
    async with serving(f"postgresql://u:hunter2@127.0.0.1:{free_port()}/d") as site:
        page = await site.page("/", status=503)
        assert "The database is away" in page
        assert "hunter2" not in page
        await site.get("/healthz")
        await site.get("/readyz", status=503)


async def test_a_granted_role_serves_all_but_what_is_withheld(recorded_url, recorded, postgres):
    postgres.execute("CREATE ROLE viewer LOGIN PASSWORD 'pw'")
    owner = await connect(recorded_url)
    await let_read(owner, "viewer", logs=False)
    [own] = await recorded.one("SELECT id FROM allocations WHERE cluster = 'nomad' AND job = 'crash-loop'")
    async with serving(f"postgresql://viewer:pw@{recorded_url.partition('@')[2]}") as site:
        for path in ("", "failures", "allocations", "usage", "search?q=a", "node?cluster=kubernetes&name=node-gpu"):
            await site.get(f"/{path}")
        [incident] = (await site.api("incidents", cluster="nomad", job="crash-loop"))["items"]
        looping = "cluster=nomad&namespace=default&job=crash-loop"
        paths = [
            f"{page}?{looping}"
            for page in ("failures", "allocations", "incidents", "reliability", "right-sizing", "why")
        ]
        paths += [f"incident?cluster=nomad&id={incident['id']}", "job?cluster=nomad&namespace=default&name=crash-loop"]
        for path in (*paths, "health", "gaps", "rejects", "search?q=fatal", "search?q=crash-loop"):
            assert "shard 7" not in await site.page(f"/{path}") + await site.page(f"/api/v1/{path}"), path
        assert (await site.api("search", q="shard 7"))["failures"] == []
        page = await site.page("/allocation", cluster="nomad", id=own)
        assert "withheld" in page
        assert "shard 7" not in page
        assert (await site.api("revisions", cluster="nomad", id=own, before=1, after=2))["comparison"]["differences"]
        await let_read(owner, "viewer", logs=False, revisions=False)
        await owner.close()
        assert "db grant viewer --no-logs" in await site.page("/revisions", cluster="nomad", id=own, status=403)
