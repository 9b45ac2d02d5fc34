"""How to reach one Nomad cluster."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from listener.model.cluster_choice import Choice

_VARIABLES = {
    "NOMAD_ADDR": "address",
    "NOMAD_TOKEN": "token",
    "NOMAD_HTTP_AUTH": "http_auth",
    "NOMAD_REGION": "region",
    "NOMAD_CACERT": "ca_cert",
    "NOMAD_CAPATH": "ca_path",
    "NOMAD_CLIENT_CERT": "client_cert",
    "NOMAD_CLIENT_KEY": "client_key",
    "NOMAD_TLS_SERVER_NAME": "tls_server_name",
}
# The spellings that Go accepts. The nomad command ignores any other.
_BOOLEANS = dict.fromkeys(("1", "t", "T", "true", "True", "TRUE"), True) | dict.fromkeys(
    ("0", "f", "F", "false", "False", "FALSE"), False
)


class NomadSettings(Struct, forbid_unknown_fields=True, frozen=True):
    """One `[[nomad]]` table of the configuration."""

    name: str = "nomad"
    address: str | tuple[str, ...] = ()
    """One URL, or several of the same cluster to fail over between: a list, or separated by commas."""
    token: str | None = None
    token_file: str | None = None
    """Read again whenever it is needed, so that the token can rotate."""
    http_auth: str | None = None
    """`user:password`, for a proxy in front of Nomad."""
    region: str | None = None
    namespaces: tuple[str, ...] = ()
    """Empty for all, those created later included."""
    ca_cert: str | None = None
    ca_path: str | None = None
    client_cert: str | None = None
    client_key: str | None = None
    tls_server_name: str | None = None
    skip_verify: bool = False

    def __repr__(self) -> str:
        """Leaves out the rest, since even an address can hold a password."""
        return f"NomadSettings(name={self.name!r}, ...)"

    @property
    def addresses(self) -> list[str]:
        texts = [self.address] if isinstance(self.address, str) else self.address
        return [address for text in texts for part in text.split(",") if (address := part.strip())]


def with_environment(settings: NomadSettings, environ: Mapping[str, str]) -> NomadSettings:
    """Let the nomad command's variables override the settings.

    NOMAD_NAMESPACE is not among them: Nomad sets it for every task, and it would silently narrow what is recorded.
    """
    changes: dict[str, object] = {field: environ[name] for name, field in _VARIABLES.items() if environ.get(name)}
    if "token" in changes:
        changes["token_file"] = None
    if "ca_path" in changes:
        changes.setdefault("ca_cert", None)
    if (skip_verify := _BOOLEANS.get(environ.get("NOMAD_SKIP_VERIFY", ""))) is not None:
        changes["skip_verify"] = skip_verify
    return replace(settings, **changes)


class NomadChoice(Choice[NomadSettings]):
    flags = ("--nomad",)
    usage = "--nomad URL"

    def configured(self, tables: list[NomadSettings], environ: Mapping[str, str]) -> list[NomadSettings]:
        # NOMAD_* describe one cluster: with several in the file, its token must not go to the others.
        return [with_environment(s, environ) if len(tables) == 1 or not s.address else s for s in tables]

    def flagged(
        self, flags: Mapping[str, Any], tables: list[NomadSettings], environ: Mapping[str, str]
    ) -> list[NomadSettings]:
        known = tables[0] if len(tables) == 1 else with_environment(NomadSettings(), environ)
        return [] if flags["nomad"] is None else [replace(known, address=flags["nomad"])]

    def ambient(self, environ: Mapping[str, str]) -> NomadSettings | None:
        return with_environment(NomadSettings(), environ) if environ.get("NOMAD_ADDR") else None

    def default_name(self, settings: NomadSettings) -> str:
        return "nomad"
