"""Connects to PostgreSQL by a URL as libpq and hosted services write it, of which asyncpg alone takes only a part."""

import asyncio
import contextlib
import os
import re
import socket
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, unquote, urlencode

import asyncpg

from listener.model.errors import AlloclogError, UsageError


class DatabaseUnavailableError(AlloclogError):
    """No connection could be made; a later attempt may succeed."""


# The database is away, read-only or full, or the transaction lost a race: try again later, on a new connection.
CONNECTION_ERRORS: tuple[type[Exception], ...] = (
    DatabaseUnavailableError,
    OSError,
    asyncpg.InterfaceError,  # "connection is closed"
    asyncpg.InternalClientError,  # The server's farewell arrived between two queries.
    asyncpg.PostgresConnectionError,  # Also all of PgBouncer's own errors.
    asyncpg.OperatorInterventionError,
    asyncpg.InsufficientResourcesError,
    asyncpg.PostgresSystemError,
    asyncpg.TransactionRollbackError,
    asyncpg.ReadOnlySQLTransactionError,
    asyncpg.LockNotAvailableError,
    asyncpg.IdleInTransactionSessionTimeoutError,
    asyncpg.TransactionTimeoutError,
)

_URL = re.compile(
    r"postgres(?:ql)?(?:\+\w+)?://(?:(?P<user>[^:@/?#]*)(?::(?P<password>[^@/?#]*))?@)?"
    r"(?P<hosts>[^@/?#]*)(?:/(?P<dbname>[^@?#]*))?(?:\?(?P<query>[^#]*))?"
)
_HOST = re.compile(r"(?:\[(?P<ipv6>[^\]]+)\]|(?P<name>[^:\[\]\s]*))(?::(?P<port>[0-9]*))?")
_MALFORMED = (
    "the database URL is malformed: write it as postgresql://user:password@host:port/database, "
    "with any @ / ? # % in the password escaped as %40 %2F %3F %23 %25"
)
_SECRET = {"password", "sslpassword"}
# asyncpg sends every parameter that it doesn't know to the server as a setting, which the server then refuses.
_NATIVE = _SECRET | {
    *("user", "dbname", "passfile", "service", "target_session_attrs", "krbsrvname", "gsslib"),
    *("sslmode", "sslrootcert", "sslcert", "sslkey", "sslcrl", "sslnegotiation"),
    *("ssl_min_protocol_version", "ssl_max_protocol_version", "application_name", "options"),
}
# Any other parameter that sounds like a demand for security is refused, misspellings included; the rest are dropped.
_DEMAND = re.compile(r"ssl|tls|gss|require|channel", re.IGNORECASE)
_UNDERSTOOD = {"ssl", "requiressl", "sslaccept", "channel_binding", "gssencmode", "sslcompression", "sslsni"}
_ALIASES = {"database": "dbname", "channelBinding": "channel_binding"}
_SSL_MODES = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")
# In seconds. A server that vanished without a word is noticed within a minute, whether or not data is in flight.
_NUMBERS = {
    "connect_timeout": 10,
    "keepalives": 1,
    "keepalives_idle": 30,
    "keepalives_interval": 10,
    "keepalives_count": 3,
    "tcp_user_timeout": 60_000,  # Milliseconds, as in libpq.
}
_TCP_OPTIONS = {
    "keepalives_idle": "TCP_KEEPIDLE" if hasattr(socket, "TCP_KEEPIDLE") else "TCP_KEEPALIVE",
    "keepalives_interval": "TCP_KEEPINTVL",
    "keepalives_count": "TCP_KEEPCNT",
    "tcp_user_timeout": "TCP_USER_TIMEOUT",
}


@dataclass
class _Address:
    hosts: list[tuple[str, int | None]]
    parameters: dict[str, str] = field(repr=False)


async def connect(url: str) -> asyncpg.Connection:
    """A connection that keeps no state in its session, so that a pooler in transaction mode may sit in between."""
    address = _parse(url)
    numbers = _numbers(address.parameters)
    given = {key: value for key, value in address.parameters.items() if key in _NATIVE}
    query = urlencode({"application_name": "alloclog", **given, **_tls(address.parameters)})
    timeout = numbers["connect_timeout"]
    causes = []
    # One host at a time: asyncpg has one timeout for all, which a silent first host would use up.
    for host, port in address.hosts:
        try:
            connection = await asyncpg.connect(
                f"postgresql://?{query}", host=host or None, port=port, timeout=timeout, statement_cache_size=0
            )
        except asyncpg.ClientConfigurationError as error:
            raise UsageError(f"the database URL is wrong: {_one_line(error)}") from None
        except Exception as error:  # What isn't PostgreSQL can make the protocol's parser raise anything.
            causes.append(_cause(error, timeout))
        else:
            _keep_alive(connection, numbers)
            return connection
    raise DatabaseUnavailableError(f"cannot connect to {describe(url)}: {'; '.join(dict.fromkeys(causes))}")


def describe(url: str) -> str:
    """The URL's user, hosts and database, which are safe to show."""
    try:
        address = _parse(url)
    except UsageError:
        return "(a malformed database URL)"
    user = quote(address.parameters.get("user", ""), safe="")
    login, database = f"postgresql://{user}{'@' if user else ''}", quote(address.parameters.get("dbname", ""))
    (first, port), *others = address.hosts
    if first.startswith("/") and not others:
        return f"{login}/{database}?host={quote(first)}" + (f"&port={port}" if port else "")
    hosts = (
        (f"[{host}]" if ":" in host else quote(host, safe="")) + (f":{port}" if port else "")
        for host, port in address.hosts
    )
    return f"{login}{','.join(hosts)}/{database}"


def _parse(url: str) -> _Address:
    """No message quotes the URL: in a malformed one, any part may be a piece of the password.

    SQLAlchemy's parser refuses several hosts, reads `+` as a space, and takes a part of such a password for the host.
    """
    match = _URL.fullmatch(url.strip())
    if not match or re.search(r"%(?![0-9A-Fa-f]{2})|%00", url):
        raise UsageError(_MALFORMED)
    parameters = {key: unquote(match[key]) for key in ("user", "password", "dbname") if match[key]}
    for pair in filter(None, (match["query"] or "").split("&")):
        key, equals, value = pair.partition("=")
        if not equals or ("@" in pair and key not in _NATIVE | {"host"}):
            raise UsageError(_MALFORMED)
        if value:
            parameters[_ALIASES.get(key, key)] = unquote(value)

    if "hostaddr" in parameters and (match["hosts"] or "host" in parameters):
        raise UsageError("the database URL has both a host and hostaddr; give only one of them")
    hosts = [_host(text) for text in match["hosts"].split(",")]
    ports = parameters["port"].split(",") if "port" in parameters else [port for _, port in hosts]
    named = parameters.get("host") or parameters.get("hostaddr")
    names = named.split(",") if named else [name for name, _ in hosts]
    if len(ports) == 1:
        ports *= len(names)
    if len(ports) != len(names) or not all(re.fullmatch("[0-9]{0,5}", p) and 0 < int(p or 1) < 2**16 for p in ports):
        raise UsageError(_MALFORMED)
    return _Address([(name, int(port) if port else None) for name, port in zip(names, ports, strict=True)], parameters)


def _host(text: str) -> tuple[str, str]:
    match = _HOST.fullmatch(text)
    if not match:
        raise UsageError(_MALFORMED)
    return unquote(match["ipv6"] or match["name"]), match["port"] or ""


def _numbers(parameters: dict[str, str]) -> dict[str, int]:
    numbers = {}
    for key, default in _NUMBERS.items():
        text = parameters.get(key, str(default))
        if not re.fullmatch("[0-9]{1,9}", text):
            raise UsageError(f"{key} in the database URL must be a whole number")
        numbers[key] = int(text)
    numbers["connect_timeout"] = numbers["connect_timeout"] or 86_400  # Zero means "no limit".
    return numbers


def _tls(parameters: dict[str, str]) -> dict[str, str]:
    """The sslmode and sslrootcert that meet every demand of the URL."""
    for key, value in parameters.items():
        if (_DEMAND.match(key) and key not in _NATIVE | _UNDERSTOOD) or (key, value) == ("gssencmode", "require"):
            raise UsageError(f"alloclog cannot honour {key} in the database URL; use sslmode=verify-full instead")
        if (
            key in ("sslcert", "sslkey", "sslcrl", "sslrootcert")
            and value != "system"
            and not os.access(value, os.R_OK)
        ):
            raise UsageError(f"cannot read {value}, the {key} of the database URL")

    wants_tls = {parameters.get("ssl", "0"), parameters.get("requiressl", "0")} - {"0", "false", "disable"}
    implied = parameters.get("ssl") if parameters.get("ssl") in _SSL_MODES else "require" if wants_tls else None
    mode = parameters.get("sslmode") or implied or os.environ.get("PGSSLMODE")
    mode = "require" if mode == "no-verify" else mode  # node-postgres's word, which Heroku recommends.
    if mode and mode not in _SSL_MODES:
        raise UsageError(f"sslmode in the database URL must be one of {', '.join(_SSL_MODES)}")
    binding = parameters.get("channel_binding") or os.environ.get("PGCHANNELBINDING") or "prefer"
    if binding not in ("disable", "prefer", "require"):
        raise UsageError("channel_binding in the database URL must be one of disable, prefer, require")
    roots = parameters.get("sslrootcert") or os.environ.get("PGSSLROOTCERT")

    # asyncpg has no channel binding. Verifying the server's certificate and name shuts out the same man in the middle.
    if binding == "require" or roots == "system" or parameters.get("sslaccept") == "strict":
        if mode == "disable":
            raise UsageError("the database URL has sslmode=disable, but also demands a verified server")
        mode = "verify-full"
    if roots == "system" or (mode == "verify-full" and not roots and not _has_own_roots()):
        return {"sslmode": "verify-full", "sslrootcert": _system_roots()}
    return {"sslmode": mode} if mode else {}


def _has_own_roots() -> bool:
    try:
        return Path("~/.postgresql/root.crt").expanduser().exists()
    except (OSError, RuntimeError):
        return False


def _system_roots() -> str:
    bundles = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem")
    for bundle in (ssl.get_default_verify_paths().cafile, *bundles):
        if bundle and Path(bundle).is_file():
            return bundle
    raise UsageError("this machine has no CA certificates; name the database's CA with sslrootcert=FILE in its URL")


def _keep_alive(connection: asyncpg.Connection, numbers: dict[str, int]) -> None:
    link = connection._transport.get_extra_info("socket")  # type: ignore[attr-defined]  # There is no public way.
    if link is None or link.family == socket.AF_UNIX or not numbers["keepalives"]:
        return
    with contextlib.suppress(OSError):
        link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for key, option in _TCP_OPTIONS.items():
            if numbers[key] and hasattr(socket, option):
                link.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), numbers[key])


def _cause(error: Exception, timeout: int) -> str:
    match error:
        case socket.gaierror():
            return f"DNS does not know the host ({error.strerror})"
        case ssl.SSLCertVerificationError():
            return (
                f"its TLS certificate is not trusted ({error.verify_message}); "
                "use the host name that it was issued for, and name its CA with sslrootcert=FILE"
            )
        case ssl.SSLError():
            return f"TLS failed ({error.reason or _one_line(error)})"
        case asyncio.TimeoutError():
            return f"no answer within {timeout} s"
        case ConnectionRefusedError():
            return "connection refused; is PostgreSQL running there?"
        case FileNotFoundError():
            return "no such socket or certificate file; is PostgreSQL running there?"
        case ConnectionError() if "rejected SSL upgrade" in str(error):
            return "the server does not offer TLS, or is not PostgreSQL"
        case AttributeError() if "NoneType" in str(error):  # asyncpg tries to encode the password that it lacks.
            return "the server asks for a password, and the URL has none"
        case asyncpg.TargetServerAttributeNotMatched():
            return "the server is not of the kind that target_session_attrs asks for"
    return _one_line(error)


def _one_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
