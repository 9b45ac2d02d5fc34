"""`serve`, `run --listen` and `completion`."""

import contextlib
import os
import pty
import signal
import subprocess
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

import aiohttp
import pytest

from tests.service.replay import ReplayNomad
from tests.support.command import COMMAND
from tests.support.waiting import until
from tests.web.site import Client
from tools.lab.processes import free_port


@contextlib.asynccontextmanager
async def running(alloclog, host):
    port = free_port()
    async with ReplayNomad() as nomad, aiohttp.ClientSession() as session:
        listener = alloclog.start("--nomad", nomad.url, "--listen", f"{host}:{port}")
        await until(lambda: "records into" in listener.log)
        token = alloclog.data_dir / "web.token"
        yield listener, Client(session, port, token.exists() and token.read_text().strip())


def children(listener):
    return [
        int(pid)
        for path in Path(f"/proc/{listener.process.pid}/task").glob("*/children")
        for pid in path.read_text().split()
    ]


def has_ended(pid):
    with contextlib.suppress(OSError):
        return ") Z " in Path(f"/proc/{pid}/stat").read_text()
    return True


async def test_run_renders_pages_in_a_process_that_is_replaced_and_never_left_behind(alloclog):
    async with running(alloclog, "127.0.0.1") as (listener, site):
        await site.get("/metrics")
        await site.get("/", status=403, headers={"Host": "other.example"})
        assert children(listener) == []
        answer = await site.get("/search", q="a&b/ü")
        assert "a&amp;b/ü" in answer.body
        assert "Content-Security-Policy" in answer.headers
        [first] = children(listener)
        assert os.getpriority(os.PRIO_PROCESS, first) > os.getpriority(os.PRIO_PROCESS, listener.process.pid)
        os.kill(first, signal.SIGKILL)
        await until(lambda: children(listener) == [])
        await site.get("/healthz")
        assert {item["cluster"] for item in (await site.api("clusters"))["items"]} == {"nomad"}
        [second] = children(listener)
        listener.kill()
        await until(lambda: has_ended(second))


async def test_run_lets_only_the_token_s_holder_see_the_pages_and_logs_no_token(alloclog):
    jar = aiohttp.CookieJar(unsafe=True)
    async with running(alloclog, "127.0.0.1") as (listener, site), aiohttp.ClientSession(cookie_jar=jar) as session:
        browser = Client(session, site.url.rpartition(":")[2])
        await browser.get("/metrics")
        await browser.get("/api/v1/clusters", status=401)
        assert children(listener) == []
        await browser.get("/", token=site.token)
        await browser.get("/api/v1/clusters")
        assert f"add ?token= and what {alloclog.data_dir}/web.token holds" in listener.log
        assert site.token not in listener.log


def test_serve_shows_the_link_on_a_terminal_and_keeps_it_from_its_log(alloclog, tmp_path):
    port, (screen, terminal), log = free_port(), pty.openpty(), tmp_path / "log"
    environment = {name: value for name, value in os.environ.items() if not name.startswith("ALLOCLOG_")}
    command = [*COMMAND, "serve", "--listen", str(port)]
    with log.open("w") as output:
        server = subprocess.Popen(command, env=environment | alloclog.environment, stdout=terminal, stderr=output)
    os.close(terminal)
    try:
        with open(screen) as lines:  # noqa: PTH123
            link = next(line.strip() for line in lines if "http" in line)
            token = (alloclog.data_dir / "web.token").read_text().strip()
            assert link == f"http://127.0.0.1:{port}/?token={token}"
            browser = build_opener(ProxyHandler({}), HTTPCookieProcessor())
            with pytest.raises(HTTPError, match="401") as refusal:
                browser.open(link.partition("?")[0])
            refusal.value.close()
            with browser.open(link) as page:
                assert (page.status, page.url) == (200, link.partition("?")[0])
    finally:
        server.kill()
        server.wait()
    assert token not in log.read_text()


async def test_run_on_an_open_address_serves_its_probes_and_withholds_the_pages(alloclog):
    # The guard doesn't know this spelling of loopback, so it stands in for an open address without opening one.
    async with running(alloclog, "127.1") as (listener, site):
        for path in ("/healthz", "/metrics"):
            await site.get(path, headers={"Host": "alloclog.example"})
        for path in ("/", "/api/v1/clusters"):
            assert "ALLOCLOG_WEB_TOKEN" in await site.page(path, status=403)
        assert "serving only health and metrics" in listener.log


def test_serve_refuses_an_open_address(alloclog):
    assert "ALLOCLOG_WEB_TOKEN" in alloclog("serve", "--listen", f"127.1:{free_port()}", status=2).stderr


def test_serve_refuses_a_malformed_database_url(alloclog):
    done = alloclog("serve", "--listen", free_port(), env={"ALLOCLOG_DATABASE_URL": "nonsense"}, status=2)
    assert "URL is malformed" in done.stderr


def test_bash_completes_a_command(alloclog):
    ask = 'COMP_WORDS=(alloclog ser); COMP_CWORD=1; $(complete -p alloclog | cut -d" " -f3); echo "${COMPREPLY[@]}"'
    script = f"{alloclog('completion', 'bash').stdout}\n{ask}"
    assert subprocess.run(["bash"], input=script, capture_output=True, text=True, check=True).stdout == "serve\n"
