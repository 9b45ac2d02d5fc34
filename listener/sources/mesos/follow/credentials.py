"""The masters' addresses, the login and who may be sent it, and certificates. What is wrong raises UsageError."""

import ipaddress
import ssl
from fnmatch import fnmatchcase
from pathlib import Path

from yarl import URL

from listener.model.errors import UsageError
from listener.sources.mesos.settings import MesosSettings
from listener.streams.decoding import text_of
from listener.streams.network import basic_authorization, http_url, load_client_certificate

API = "/api/v1"


def _url(text: str) -> URL:
    if text.startswith("zk://"):
        raise UsageError("alloclog does not ask ZooKeeper: give the URLs of the Mesos masters, separated by commas")
    url = http_url(text, "Mesos", "http://127.0.0.1:5050")
    return url.with_path(url.path.rstrip("/").removesuffix(API) + API)


def _matches(host: str, pattern: str) -> bool:
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(pattern, strict=False)
    except ValueError:
        return fnmatchcase(host, pattern.lower())


class Credentials:
    """Files are read at each use, because passwords and certificates rotate."""

    def __init__(self, settings: MesosSettings) -> None:
        urls = [_url(text) for text in settings.addresses]
        if not urls:
            raise UsageError("no Mesos address is set: pass --mesos URL, or set `address`")
        if settings.http_auth and settings.http_auth_file:
            raise UsageError("set either `http_auth` or `http_auth_file` for Mesos, not both")
        if bool(settings.client_cert) != bool(settings.client_key):
            raise UsageError("a Mesos client certificate needs both `client_cert` and `client_key`")
        self._settings = settings
        self._in_url = next((f"{url.user}:{url.password or ''}" for url in urls if url.user), None)
        self.masters = [url.with_user(None) for url in urls]
        self.authorization()
        self.tls()

    def trusts(self, url: URL) -> bool:
        """Redirects and agents name hosts of their own choice. Only the operator's may be sent the login."""
        host = url.host or ""
        listed = any(master.host == host for master in self.masters)
        return listed or any(_matches(host, pattern) for pattern in self._settings.trusted_hosts)

    def authorization(self) -> str | None:
        login = self._in_url or self._settings.http_auth
        if not login and (path := self._settings.http_auth_file):
            try:
                login = text_of(Path(path).expanduser().read_bytes(), f"the Mesos login file {path}").strip()
            except OSError as error:
                raise UsageError(f"cannot read the Mesos login file {path}: {error.strerror}") from None
        if login is not None and ":" not in login:
            raise UsageError("the Mesos login must have the form user:password")
        return login and basic_authorization(login)

    def tls(self) -> ssl.SSLContext | None:
        settings = self._settings
        if all(master.scheme == "http" for master in self.masters):
            return None
        try:
            context = ssl.create_default_context(cafile=settings.ca_cert and Path(settings.ca_cert).expanduser())
        except OSError:
            raise UsageError(f"{settings.ca_cert} is not a readable CA certificate in PEM form") from None
        # Private authorities often lack the extensions that Python's strict check demands and Mesos does not.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if settings.skip_verify:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        if settings.client_cert and settings.client_key:
            load_client_certificate(context, settings.client_cert, settings.client_key)
        return context
