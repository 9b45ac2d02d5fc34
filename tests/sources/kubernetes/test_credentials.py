"""Kubeconfigs as people have them, and every way of signing in."""

import asyncio
import base64
import json
import os
import shutil

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from yarl import URL

from listener.model.errors import UsageError
from listener.sources.kubernetes import kubeconfig
from listener.sources.kubernetes.follow.credentials import Credentials, proxy_for
from listener.sources.kubernetes.follow.errors import ClusterError
from listener.sources.kubernetes.follow.timing import Timing
from listener.sources.kubernetes.settings import KubernetesChoice, KubernetesSettings
from tests.sources.kubernetes.follower_support import connected, findings, follower, problem, proven, recording
from tests.support.waiting import until
from tools.lab.certificates import Authority
from tools.lab.kubernetes import READER

CONFIG = """\
current-context: 2024
contexts: [{name: 2024, context: {cluster: c, user: u}}, {name: other, context: {cluster: c}}]
clusters: [{name: c, cluster: {server: "https://127.0.0.1:1"}}]
users: [{name: u, user: {token: canary}}]
"""


def plugin(lab, directory, script):
    (directory / "plugin").write_text(f"#!/bin/sh\ncd '{directory}'\necho >> runs\n{script}\n")
    (directory / "plugin").chmod(0o700)
    command = {"apiVersion": "client.authentication.k8s.io/v1", "command": "./plugin", "args": None, "env": None}
    return lab.write_kubeconfig(directory / "config", {"exec": command})


def issue(directory, **status):
    (directory / "next").write_text(json.dumps({"kind": "ExecCredential", "status": status}))
    (directory / "next").replace(directory / "issued")


def runs(directory):
    return len((directory / "runs").read_text())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_kubeconfig_reads_the_same_however_it_was_saved(tmp_path, encoding):
    (tmp_path / "config").write_text(CONFIG, encoding=encoding, newline="\r\n")
    assert KubernetesChoice().default_name(KubernetesSettings(kubeconfig=str(tmp_path / "config"))) == "2024"


def test_the_first_file_in_kubeconfig_wins_and_the_context_then_stays(tmp_path, monkeypatch):
    (tmp_path / "first").write_text("current-context: other")
    (tmp_path / "second").write_text(CONFIG)
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(str(tmp_path / name) for name in ("absent", "first", "second")))
    config = kubeconfig.Kubeconfig(None, None)
    (tmp_path / "first").write_text("current-context: 2024")
    assert (config.context, config.current().user) == ("other", {})


@pytest.mark.parametrize(
    ("content", "settings", "cause"),
    [
        (None, {}, "does not exist"),
        ("", {}, "no current context"),
        ("canary", {}, "not a kubeconfig"),
        ("users:\n  token: canary: [", {}, "not valid YAML at line 2"),
        (CONFIG, {"context": "absent"}, "no context named 'absent'"),
        (CONFIG, {"namespaces": ("*",)}, "not the name of a namespace"),
        (CONFIG, {"proxy": "socks5://me:canary@127.0.0.1:1"}, "SOCKS"),
        (CONFIG, {"in_cluster": True}, "can't be combined"),
        (CONFIG.replace("token: canary", "client-key-data: canary"), {}, "not base64"),
        (CONFIG.replace("token: canary", "client-key: absent.pem"), {}, "cannot read the client-key"),
        (CONFIG.replace("https", "ftp"), {}, "not an https"),
    ],
    ids=lambda value: "" if value is None or not isinstance(value, str) or "\n" in value else value,
)
def test_a_wrong_setting_gets_one_line_that_quotes_no_secret(tmp_path, content, settings, cause):
    if content is not None:
        (tmp_path / "config").write_text(content)
    with pytest.raises(UsageError, match=cause) as raised:
        follower(tmp_path / "config", **settings)
    assert "\n" not in str(raised.value)
    assert "canary" not in str(raised.value)


@pytest.mark.parametrize(
    ("host", "proxied"),
    [("api.example", True), ("api.corp.example", False), ("10.96.0.1", False), ("11.0.0.1", True), ("[::1]", False)],
)
def test_no_proxy_knows_domains_and_address_ranges(monkeypatch, host, proxied):
    monkeypatch.setenv("HTTPS_PROXY", "127.0.0.1:1")
    monkeypatch.setenv("NO_PROXY", ".corp.example, 10.0.0.0/8")
    assert bool(proxy_for(URL(f"https://{host}"), None)) == proxied
    assert proxy_for(URL(f"https://{host}"), "") is None


async def test_a_rotated_service_account_token_is_picked_up(lab, namespace, tmp_path, monkeypatch):
    monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(lab.port))
    shutil.copy(lab.authority.certificate, tmp_path / "ca.crt")
    (tmp_path / "token").write_text(lab.tokens[READER])
    async with recording(None, in_cluster=True) as feed:
        await connected(feed)
        (tmp_path / "token").write_text("canary")
        assert "canary" not in await problem(feed, "pods", "refused the token")
        issued = await lab.post("/api/v1/namespaces/alloclog/serviceaccounts/alloclog/token", {"spec": {}})
        (tmp_path / "token").write_text(issued["status"]["token"] + "\r\n", encoding="utf-8-sig")
        await proven(feed)
    assert feed.gap_reasons() == []


async def test_a_plugin_runs_again_only_after_a_refusal_or_at_expiry(lab, namespace, tmp_path):
    issue(tmp_path, token="canary")
    async with recording(plugin(lab, tmp_path, "tee -a given < issued")) as feed:
        await problem(feed, "pods", "401")
        issue(tmp_path, token=lab.tokens[READER], expirationTimestamp="2020-01-01T00:00:00Z")
        await connected(feed)
        issue(tmp_path, token=lab.tokens[READER], expirationTimestamp="2199-01-01T00:00:00Z")
        await until(lambda: "2199-01-01T" in (tmp_path / "given").read_text())
        before = runs(tmp_path)
        await proven(feed)
        assert runs(tmp_path) == before


@pytest.mark.parametrize(
    ("script", "cause"),
    [("echo canary >&2; exit 3", "status 3"), ("echo canary", "neither a token"), ("sleep 600", "did not finish")],
)
async def test_a_failing_plugin_is_named_and_not_quoted(lab, tmp_path, script, cause):
    timing = {"plugin": 0.3 if "sleep" in script else 30}
    [finding] = (await findings(plugin(lab, tmp_path, script), timing=timing)).values()
    assert not finding.ok
    assert cause in finding.detail
    assert "canary" not in finding.detail


@pytest.mark.parametrize("source", ["files", "data", "plugin"])
async def test_a_client_certificate_signs_in(lab, namespace, tmp_path, source):
    issued = lab.authority.client("operator", ["system:masters"])
    files = {"client-certificate": issued.certificate, "client-key": issued.key}
    if source == "plugin":
        issue(tmp_path, clientCertificateData=issued.certificate.read_text(), clientKeyData=issued.key.read_text())
        config = plugin(lab, tmp_path, "cat issued")
    elif source == "files":
        user = {field: os.path.relpath(path, tmp_path) for field, path in files.items()}
        config = lab.write_kubeconfig(tmp_path / "config", user)
    else:
        user = {f"{field}-data": base64.b64encode(path.read_bytes()).decode() for field, path in files.items()}
        config = lab.write_kubeconfig(tmp_path / "config", user)
    assert (await findings(config))["pods"].ok


async def test_the_servers_certificate_must_fit_the_authority_and_the_name(lab, namespace, tmp_path):
    foreign = base64.b64encode(Authority(tmp_path).certificate.read_bytes()).decode()
    for cluster, trusted in (
        ({"tls-server-name": "kubernetes.default.svc"}, True),
        ({"tls-server-name": "other.invalid"}, False),
        ({"certificate-authority-data": foreign}, False),
        ({"certificate-authority-data": "", "insecure-skip-tls-verify": True}, True),
    ):
        config = lab.write_kubeconfig(tmp_path / "config", {"token": lab.tokens[READER]}, cluster)
        server = (await findings(config))["server"]
        assert (server.ok, "not trusted" in server.detail) == (trusted, not trusted)


async def test_a_proxy_carries_the_streams_and_its_password_stays_out_of_messages(lab, namespace, tmp_path):
    async def pump(reader, writer):
        try:
            while chunk := await reader.read(2**16):
                writer.write(chunk)
        finally:
            writer.close()

    async def tunnel(reader, writer):
        if base64.b64encode(b"me:right") not in await reader.readuntil(b"\r\n\r\n"):
            writer.write(b"HTTP/1.1 407 No\r\nContent-Length: 0\r\n\r\n")
            writer.close()
            return
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", lab.port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(pump(reader, far_writer), pump(far_reader, writer), return_exceptions=True)

    async with await asyncio.start_server(tunnel, "127.0.0.1", 0) as proxy:
        address = f"127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
        cluster = {"proxy-url": f"http://me:canary@{address}"}
        config = lab.write_kubeconfig(tmp_path / "config", {"token": lab.tokens[READER]}, cluster)
        refusal = (await findings(config))["server"].detail
        assert "407" in refusal
        assert "canary" not in refusal
        async with recording(config, proxy=f"http://me:right@{address}") as feed:
            await connected(feed)


@pytest.mark.parametrize(
    ("user", "header"),
    [
        ({"token": "plain"}, "Bearer plain"),
        ({"token": "plain", "tokenFile": "token"}, "Bearer filed"),
        ({"username": "ops", "password": "sesame"}, "Basic b3BzOnNlc2FtZQ=="),
        ({}, ""),
    ],
)
async def test_each_kind_of_login_gives_its_header(tmp_path, user, header):
    (tmp_path / "token").write_text("filed\n")
    config = {
        "current-context": "it",
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "clusters": [{"name": "it", "cluster": {"server": "https://127.0.0.1:1"}}],
        "users": [{"name": "it", "user": user}],
    }
    (tmp_path / "config").write_text(json.dumps(config))
    credentials = Credentials(KubernetesSettings(kubeconfig=str(tmp_path / "config")), Timing())
    assert (await credentials.access()).authorization == header


async def test_an_oidc_token_is_refreshed_when_it_has_expired(tmp_path):
    def jwt(expiry):
        return f"a.{base64.urlsafe_b64encode(json.dumps({'exp': expiry}).encode()).decode().rstrip('=')}.c"

    async def discovery(request):
        return web.json_response({"token_endpoint": str(request.url.with_path("/token"))})

    async def token(request):
        forms.append(dict(await request.post()))
        if not answers:
            raise web.HTTPBadRequest(text="canary")
        return web.json_response(answers.pop(0))

    forms, answers = [], [{"id_token": jwt(2), "refresh_token": "second"}, {"id_token": jwt(2**33)}]
    application = web.Application()
    application.add_routes([web.get("/.well-known/openid-configuration", discovery), web.post("/token", token)])
    async with TestServer(application, host="127.0.0.1") as issuer:
        config = {
            "id-token": jwt(1),
            "refresh-token": "first",
            "client-id": "c",
            "idp-issuer-url": str(issuer.make_url("/")),
        }
        user = json.dumps({"auth-provider": {"name": "oidc", "config": config}})
        (tmp_path / "config").write_text(CONFIG.replace("{token: canary}", user))
        settings = KubernetesSettings(kubeconfig=str(tmp_path / "config"))
        credentials = Credentials(settings, Timing())
        headers = [(await credentials.access()).authorization for _ in range(3)]
        assert headers == [f"Bearer {jwt(expiry)}" for expiry in (2, 2**33, 2**33)]
        assert [form["refresh_token"] for form in forms] == ["first", "second"]
        with pytest.raises(ClusterError, match=r"OIDC token \(it answered 400\); sign in again$"):
            await Credentials(settings, Timing()).access()
