"""What the clients of several schedulers do alike with TLS and with a connection that fails."""

import os
import socket
import ssl
from pathlib import Path

import aiohttp

from listener.model.errors import UsageError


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
