"""Addresses, tokens and certificates, checked and ready for use."""

import contextlib
import ssl
from dataclasses import dataclass, field
from pathlib import Path

from listener.model.errors import UsageError
from listener.sources.nomad.settings import NomadSettings
from listener.streams.decoding import text_of
from listener.streams.network import basic_authorization, http_url, load_client_certificate


@dataclass(frozen=True)
class Address:
    shown: str
    """Without credentials, and so fit for messages."""
    base: str
    socket: str | None = None
    login: str | None = field(default=None, repr=False)

    @property
    def authorization(self) -> str | None:
        return basic_authorization(self.login) if self.login else None


def _address(text: str, login: str | None) -> Address:
    if login and ":" not in login:
        login += ":"
    if text.startswith("unix://"):
        return Address(text, "http://localhost", text.removeprefix("unix://"), login)
    url = http_url(text, "Nomad", "http://127.0.0.1:4646")
    base = str(url.with_user(None)).rstrip("/")
    own = f"{url.user or ''}:{url.password or ''}" if url.user or url.password else None
    return Address(base, base, None, own or login)


class Credentials:
    """Files are read at each use, because tokens and certificates rotate. What is wrong raises UsageError."""

    def __init__(self, settings: NomadSettings) -> None:
        self.settings = settings
        self.addresses = [_address(text, settings.http_auth) for text in settings.addresses]
        self._tls: tuple[list[int], ssl.SSLContext] | None = None
        if not self.addresses:
            raise UsageError("no Nomad address is set: pass --nomad URL, or set NOMAD_ADDR or `address`")
        if settings.token and settings.token_file:
            raise UsageError("set either `token` or `token_file` for Nomad, not both")
        if bool(settings.client_cert) != bool(settings.client_key):
            raise UsageError("a Nomad client certificate needs both `client_cert` and `client_key`")
        self.token()
        if any(address.base.startswith("https:") for address in self.addresses):
            self.tls()

    def token(self) -> str | None:
        if path := self.settings.token_file:
            source, content = f"the Nomad token file {path}", _read(path, "token file")
            if not (token := text_of(content, source).strip()):
                raise UsageError(f"{source} is empty")
        else:
            source, token = "the Nomad token", (self.settings.token or "").strip()
        if not all("!" <= character <= "~" for character in token):
            raise UsageError(f"{source} must be one word of ASCII: the token's Secret ID")
        return token or None

    def tls(self) -> ssl.SSLContext:
        settings = self.settings
        # As in the nomad command, a CA file wins over a directory.
        authorities = [settings.ca_cert] if settings.ca_cert else _files_in(settings.ca_path)
        contents = [_read(path, "CA certificate") for path in authorities]
        if settings.client_cert and settings.client_key:
            contents += [_read(settings.client_cert, "client certificate"), _read(settings.client_key, "client key")]
        version = [hash(content) for content in contents]
        if self._tls is None or self._tls[0] != version:
            self._tls = version, self._context(authorities)
        return self._tls[1]

    def _context(self, authorities: list[str]) -> ssl.SSLContext:
        settings = self.settings
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if settings.skip_verify:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        elif not authorities:
            context.load_default_certs()
        loaded = 0
        for path in authorities:
            with contextlib.suppress(OSError):
                context.load_verify_locations(Path(path).expanduser())
                loaded += 1
        if authorities and not loaded:
            raise UsageError(f"{settings.ca_cert or settings.ca_path} holds no CA certificate in PEM form")
        if settings.client_cert and settings.client_key:
            load_client_certificate(context, settings.client_cert, settings.client_key)
        return context


def _read(path: str, what: str) -> bytes:
    try:
        return Path(path).expanduser().read_bytes()
    except OSError as error:
        raise UsageError(f"cannot read the Nomad {what} {path}: {error.strerror}") from None


def _files_in(directory: str | None) -> list[str]:
    """OpenSSL would look only at files named by their hash, where the nomad command reads them all."""
    if not directory:
        return []
    if files := sorted(str(path) for path in Path(directory).expanduser().rglob("*") if path.is_file()):
        return files
    raise UsageError(f"the Nomad CA path {directory} is not a directory of certificates")
