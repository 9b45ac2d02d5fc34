"""What the clients of several schedulers do alike with addresses, logins, TLS and a connection that fails."""

import base64
import contextlib
import os
import socket
import ssl
from pathlib import Path

import aiohttp
from yarl import URL

from listener import __version__
from listener.model.errors import UsageError

USER_AGENT = f"alloclog/{__version__}"


def http_url(text: str, scheduler: str, example: str) -> URL:
    with contextlib.suppress(ValueError):
        url = URL(text)
        # A password with a bare / ? or # ends the host early, and would be shown as part of the address.
        if url.scheme in ("http", "https") and url.host and not (url.query_string or url.fragment or "@" in url.path):
            return url
    quoted = "" if "@" in text or "?" in text else f" {text!r}"
    raise UsageError(f"the {scheduler} address{quoted} is not a URL such as {example}")


def basic_authorization(login: str) -> str:
    """From `user:password`. Bytes of the environment that are not UTF-8 go out as they came."""
    return f"Basic {base64.b64encode(login.encode(errors='surrogateescape')).decode()}"


def load_client_certificate(context: ssl.SSLContext, certificate_path: str, key_path: str) -> None:
    certificate, key = Path(certificate_path).expanduser(), Path(key_path).expanduser()
    try:
        # Without a password, OpenSSL would ask the terminal for that of an encrypted key.
        context.load_cert_chain(certificate, key, password="")
    except OSError:
        raise UsageError(f"{certificate} and {key} are not a PEM certificate and its unencrypted key") from None


def why_distrusted(error: aiohttp.ClientConnectorCertificateError) -> str:
    return str(getattr(error.certificate_error, "verify_message", "it is not trusted")).rstrip(".")


def why_unreachable(error: aiohttp.ClientConnectorError) -> str:
    """By the error's number, since asyncio replaces its text. A resolver's numbers are not the system's."""
    cause = error.os_error
    if cause.errno and not isinstance(cause, socket.gaierror):
        return os.strerror(cause.errno).lower()
    return (cause.strerror or "connection failed").lower()
