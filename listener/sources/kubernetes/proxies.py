"""Chooses a proxy as kubectl does. aiohttp's own choice knows no address ranges, and would also read ~/.netrc."""

import ipaddress
import os

from yarl import URL

from listener.model.errors import UsageError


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
