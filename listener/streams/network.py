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


def describe_failure(error: Exception, server: str, *, tls: bool, advice: str) -> str:
    """Why a request failed, in words of our own, since aiohttp's can quote headers and a proxy's password.

    `advice` names the settings to check if TLS is to blame.
    """
    match error:
        case aiohttp.ClientConnectorCertificateError():
            reason = str(getattr(error.certificate_error, "verify_message", "no reason given")).rstrip(".")
            return f"the certificate of {server} is not trusted ({reason}): {advice}"
        case aiohttp.ConnectionTimeoutError():
            return f"cannot connect to {server}: timed out"
        case TimeoutError():
            return f"{server} gave no answer in time"
        case aiohttp.ClientHttpProxyError():
            return f"cannot connect to {server}: the proxy answered {error.status}"
        case aiohttp.ClientResponseError():
            return f"{server} does not speak HTTP: is this the port of its API?"
        case _ if "WRONG_VERSION_NUMBER" in str(error) or "RECORD_LAYER_FAILURE" in str(error):
            return f"{server} does not speak TLS: use http://"
        case aiohttp.ClientConnectorError(os_error=cause) if not isinstance(cause, ssl.SSLError):
            # asyncio replaces the system's text, so it is looked up by number. A resolver's numbers are its own.
            known = cause.errno and not isinstance(cause, socket.gaierror)
            reason = os.strerror(cause.errno or 0) if known else cause.strerror or "connection failed"
            return f"cannot connect to {server}: {reason.lower()}"
    # Under TLS 1.3 a server refuses a client's certificate after the handshake, often with a bare disconnect.
    return f"{server} dropped the connection" + (f"; if it wants a client certificate, {advice}" if tls else "")
