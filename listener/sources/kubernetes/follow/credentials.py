"""How to reach the apiserver and prove who asks. Files are read again for every request, since they rotate."""

import asyncio
import base64
import contextlib
import ipaddress
import json
import math
import os
import signal
import ssl
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

import aiohttp
from yarl import URL

from listener.model import times
from listener.model.errors import UsageError
from listener.sources.kubernetes.follow.errors import ClusterError
from listener.sources.kubernetes.follow.timing import Timing
from listener.sources.kubernetes.kubeconfig import Context, Kubeconfig, is_true, service_account
from listener.sources.kubernetes.settings import KubernetesSettings
from listener.streams.decoding import Document, UnreadableError, decode, mapping, mappings
from listener.streams.network import basic_authorization

# Covers a request's way to the server, and a small difference between clocks.
_EXPIRY_MARGIN = 10 * times.SECOND
_CLUSTER_FIELDS = ("server", "tls-server-name", "certificate-authority-data", "proxy-url")


class Plugin:
    def __init__(self, context: Context, timing: Timing) -> None:
        self._cluster = context.cluster
        self._config = mapping(context.user["exec"])
        self._name = f"the credential plugin {Path(str(self._config.get('command'))).name}"
        self._timing = timing
        self._status: Document = {}
        self._failure: str | None = None
        self._stale = True
        self._rests_until = 0.0

    def refused(self) -> None:
        self._stale = True

    async def status(self) -> Document:
        """A token or a certificate, kept until it expires or is refused."""
        expiry = times.from_text(self._status.get("expirationTimestamp"))
        due = self._stale or (expiry is not None and expiry - _EXPIRY_MARGIN < times.now())
        if due and time.monotonic() >= self._rests_until:
            try:
                self._status, self._failure, self._stale = await self._run(), None, False
            except ClusterError as error:
                self._failure = str(error)
            self._rests_until = time.monotonic() + self._timing.plugin_rest
        if self._failure:
            raise ClusterError(self._failure)
        return self._status

    async def _run(self) -> Document:
        arguments = self._config.get("args")
        try:
            process = await asyncio.create_subprocess_exec(
                str(self._config.get("command")),
                *map(str, arguments if isinstance(arguments, list) else ()),
                env=self._environment(),
                stdin=asyncio.subprocess.DEVNULL,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.DEVNULL,  # It may hold a secret.
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            raise ClusterError(f"cannot run {self._name}: {getattr(error, 'strerror', 'bad arguments')}") from None
        output = None
        try:
            async with asyncio.timeout(self._timing.plugin):
                output, _ = await process.communicate()
        except TimeoutError:
            raise ClusterError(f"{self._name} did not finish within {self._timing.plugin:g} s") from None
        finally:
            if output is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                await process.wait()
        if process.returncode:
            raise ClusterError(f"{self._name} ended with status {process.returncode}; kubectl will show why")
        with contextlib.suppress(UnreadableError):
            status = mapping(mapping(decode(output)).get("status"))
            if status.get("token") or (status.get("clientCertificateData") and status.get("clientKeyData")):
                return status
        raise ClusterError(f"{self._name} printed neither a token nor a certificate")

    def _environment(self) -> dict[str, str]:
        spec: Document = {"interactive": False}
        if is_true(self._config.get("provideClusterInfo")):
            spec["cluster"] = {field: self._cluster[field] for field in _CLUSTER_FIELDS if field in self._cluster}
            for extension in mappings(self._cluster.get("extensions")):
                if extension.get("name") == "client.authentication.k8s.io/exec":
                    spec["cluster"]["config"] = extension.get("extension")
        request = {"apiVersion": self._config.get("apiVersion"), "kind": "ExecCredential", "spec": spec}
        own = {str(each.get("name")): str(each.get("value", "")) for each in mappings(self._config.get("env"))}
        return {**os.environ, **own, "KUBERNETES_EXEC_INFO": json.dumps(request)}


_EXPIRY_MARGIN_SECONDS = 30


@dataclass(frozen=True)
class Access:
    server: URL
    server_name: str | None
    tls: ssl.SSLContext
    proxy: URL | None = field(repr=False)
    authorization: str = field(repr=False)
    impersonation: list[tuple[str, str]]


class Credentials:
    def __init__(self, settings: KubernetesSettings, timing: Timing) -> None:
        if settings.in_cluster and (settings.kubeconfig or settings.context):
            raise UsageError("in_cluster can't be combined with a kubeconfig or a context")
        self._kubeconfig = None if settings.in_cluster else Kubeconfig(settings.kubeconfig, settings.context)
        self._proxy = settings.proxy
        self._timing = timing
        self._lock = asyncio.Lock()
        self._tls: tuple[object, ssl.SSLContext] | None = None
        self._latest: Access | None = None
        self._adopt(self._kubeconfig.current() if self._kubeconfig else service_account())
        self._tls_context({})

    async def access(self) -> Access:
        async with self._lock:
            try:
                if self._kubeconfig and (context := self._kubeconfig.current()) is not self._context:
                    self._adopt(context)
                issued = await self._plugin.status() if self._plugin else {}
                tls = self._tls_context(issued)
            except UsageError as error:  # It was right at the start, so it may be halfway through a rewrite.
                raise ClusterError(str(error)) from None
            cluster, user = self._context.cluster, self._context.user
            groups = user.get("as-groups")
            impersonation = [("Impersonate-User", str(user["as"]))] if "as" in user else []
            impersonation += [("Impersonate-Group", str(each)) for each in (groups if isinstance(groups, list) else ())]
            authorization = await self._authorization(issued)
            self._latest = Access(
                self.server, cluster.get("tls-server-name"), tls, self._route, authorization, impersonation
            )
            return self._latest

    def refused(self, access: Access) -> None:
        if self._plugin and access == self._latest:
            self._plugin.refused()

    def _adopt(self, context: Context) -> None:
        address = str(context.cluster["server"])
        try:
            server = URL(address if "://" in address else f"https://{address}").with_user(None)
        except ValueError:
            server = URL()
        if server.scheme not in ("http", "https") or not server.host:
            raise UsageError("the kubeconfig's server is not an https:// URL")
        self._route = proxy_for(server, context.cluster.get("proxy-url") if self._proxy is None else self._proxy)
        self.server = server
        self._context = context
        self._plugin = Plugin(context, self._timing) if "exec" in context.user else None

    async def _authorization(self, issued: Document) -> str:
        if self._plugin:
            header = f"Bearer {issued['token']}" if issued.get("token") else ""
        else:
            header = await self._load_header()
        header = header.replace("\ufeff", "").strip()
        if not (header.isascii() and header.isprintable()):
            raise ClusterError("the token is not one line of ASCII text")
        return header

    async def _load_header(self) -> str:
        """From a token, a token file, a password or an auth-provider."""
        user = self._context.user
        if "tokenFile" in user:
            return f"Bearer {_read_token(Path(user['tokenFile']))}"
        if "auth-provider" in user:
            return f"Bearer {await self._provider_token(mapping(user['auth-provider']))}"
        if "token" in user:
            return f"Bearer {user['token']}"
        if "username" in user and "password" in user:
            return basic_authorization(f"{user['username']}:{user['password']}")
        return ""

    async def _provider_token(self, provider: Document) -> str:
        """kubectl still has the provider `oidc`. Of any other, the token that it left in the kubeconfig is used."""
        config = mapping(provider.get("config"))
        if provider.get("name") == "oidc" and _has_expired(str(config.get("id-token", ""))):
            try:
                tls = _build_tls(_pem(config, "idp-certificate-authority"), b"", b"", False)
                config.update(await _refresh_oidc(config, tls, self._timing.plugin))
            except (aiohttp.ClientError, UsageError, OSError, ValueError, LookupError, TypeError) as error:
                cause = f"it answered {error.status}" if hasattr(error, "status") else type(error).__name__
                raise ClusterError(f"cannot refresh the kubeconfig's OIDC token ({cause}); sign in again") from None
        if not (token := config.get("id-token") or config.get("access-token")):
            raise ClusterError("the kubeconfig's auth-provider has no token; use its exec plugin instead")
        return str(token)

    def _tls_context(self, issued: Document) -> ssl.SSLContext:
        cluster, user = self._context.cluster, self._context.user
        material = (
            _pem(cluster, "certificate-authority"),
            str(issued.get("clientCertificateData") or "").encode() or _pem(user, "client-certificate"),
            str(issued.get("clientKeyData") or "").encode() or _pem(user, "client-key"),
            is_true(cluster.get("insecure-skip-tls-verify")),
        )
        if self._tls is None or self._tls[0] != material:
            self._tls = material, _build_tls(*material)
        return self._tls[1]


def _has_expired(jwt: str) -> bool:
    try:
        claims = json.loads(base64.urlsafe_b64decode(jwt.split(".")[1] + "=="))
        return bool(claims.get("exp", math.inf) < time.time() + _EXPIRY_MARGIN_SECONDS)
    except (ValueError, IndexError, TypeError, AttributeError):
        return True


async def _refresh_oidc(config: Document, tls: ssl.SSLContext, seconds: float) -> Document:
    """The new tokens, under their names in a kubeconfig."""
    form = {"grant_type": "refresh_token", "refresh_token": config["refresh-token"], "client_id": config["client-id"]}
    form |= {"client_secret": config["client-secret"]} if config.get("client-secret") else {}
    discovery = f"{config['idp-issuer-url'].rstrip('/')}/.well-known/openid-configuration"
    timeout = aiohttp.ClientTimeout(seconds)
    async with aiohttp.ClientSession(timeout=timeout, raise_for_status=True, trust_env=True) as session:
        endpoint = (await (await session.get(discovery, ssl=tls)).json())["token_endpoint"]
        tokens = await (await session.post(endpoint, data=form, ssl=tls, allow_redirects=False)).json()
    return {"id-token": tokens["id_token"], "refresh-token": tokens.get("refresh_token") or config["refresh-token"]}


def _read_token(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8")
    except UnicodeError:
        raise ClusterError(f"the token file {path} is not UTF-8 text") from None
    except OSError as error:
        raise ClusterError(f"cannot get a token from the token file {path}: {error.strerror}") from None


def _pem(section: Document, name: str) -> bytes:
    try:
        if data := section.get(f"{name}-data"):
            return base64.b64decode(str(data))
        return Path(section[name]).read_bytes() if name in section else b""
    except ValueError:
        raise UsageError(f"the kubeconfig's {name}-data is not base64") from None
    except OSError as error:
        raise UsageError(f"cannot read the {name} {section[name]}: {error.strerror}") from None


def _build_tls(authority: bytes, certificate: bytes, key: bytes, insecure: bool) -> ssl.SSLContext:
    # Not create_default_context: from Python 3.13 it is stricter than kubectl, and refuses older clusters' CAs.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if insecure:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    elif authority:
        try:
            context.load_verify_locations(cadata=authority.decode("ascii", errors="ignore"))
        except (ssl.SSLError, ValueError):
            raise UsageError("the certificate-authority is not a PEM certificate") from None
    else:
        context.load_default_certs()
    if certificate or key:
        try:
            with tempfile.NamedTemporaryFile() as file:  # OpenSSL takes a key only from a file.
                file.write(certificate + b"\n" + key)
                file.flush()
                context.load_cert_chain(file.name, password="")
        except ssl.SSLError:
            raise UsageError("the client certificate and key are not a matching, unencrypted PEM pair") from None
        except OSError as error:
            raise UsageError(f"a client certificate needs a writable TMPDIR: {error.strerror}") from None
    return context


def proxy_for(server: URL, configured: str | None) -> URL | None:
    text = configured
    if text is None and not _exempt(server):
        text = _variable(f"{server.scheme}_proxy")
    if not text:
        return None
    try:
        proxy = URL(text if "://" in text else f"http://{text}")
    except ValueError:
        raise UsageError("the address of the proxy is not a URL") from None
    if proxy.scheme not in ("http", "https") or not proxy.host:
        raise UsageError("the proxy must be an http:// or https:// URL; SOCKS is not supported")
    return proxy


def _variable(name: str) -> str:
    return os.environ.get(name.upper()) or os.environ.get(name, "")


def _exempt(server: URL) -> bool:
    host = server.host or ""
    rules = ["localhost", "127.0.0.0/8", "::1", *_variable("no_proxy").lower().replace(",", " ").split()]
    for rule in rules:
        try:
            if ipaddress.ip_address(host) in ipaddress.ip_network(rule, strict=False):
                return True
        except ValueError:
            name = rule.removesuffix(f":{server.port}").removeprefix("*").strip("[]")
            if rule == "*" or host == name or host.endswith("." + name.removeprefix(".")):
                return True
    return False
