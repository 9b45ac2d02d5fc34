"""How to reach one Mesos cluster."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from listener.model.cluster_choice import Choice


class MesosSettings(Struct, forbid_unknown_fields=True, frozen=True):
    """One `[[mesos]]` table of the configuration."""

    name: str = "mesos"
    address: str | tuple[str, ...] = ()
    """The URL of a master, or of several: a list, or separated by commas."""
    http_auth: str | None = None
    """`user:password`."""
    http_auth_file: str | None = None
    """Read again for each connection, so that the password can rotate."""
    trusted_hosts: tuple[str, ...] = ()
    """Names, patterns and networks that may be sent the login, besides the hosts in `address`."""
    namespaces: tuple[str, ...] = ()
    """Names of frameworks; empty for all."""
    ca_cert: str | None = None
    client_cert: str | None = None
    client_key: str | None = None
    skip_verify: bool = False

    def __repr__(self) -> str:
        """Leaves out the rest, since even an address can hold a password."""
        return f"MesosSettings(name={self.name!r}, ...)"

    @property
    def addresses(self) -> list[str]:
        texts = [self.address] if isinstance(self.address, str) else self.address
        return [address for text in texts for part in text.split(",") if (address := part.strip())]


def _with_environment(settings: MesosSettings, environ: Mapping[str, str]) -> MesosSettings:
    login = environ.get("MESOS_HTTP_AUTH")
    return replace(settings, http_auth=login, http_auth_file=None) if login else settings


class MesosChoice(Choice[MesosSettings]):
    flags = ("--mesos",)
    usage = "--mesos URL"

    def configured(self, tables: list[MesosSettings], environ: Mapping[str, str]) -> list[MesosSettings]:
        # With several clusters in the file, one's login must not go to the others.
        return [_with_environment(tables[0], environ)] if len(tables) == 1 else tables

    def flagged(
        self, flags: Mapping[str, Any], tables: list[MesosSettings], environ: Mapping[str, str]
    ) -> list[MesosSettings]:
        known = tables[0] if len(tables) == 1 else _with_environment(MesosSettings(), environ)
        return [] if flags["mesos"] is None else [replace(known, address=flags["mesos"])]

    def default_name(self, settings: MesosSettings) -> str:
        return "mesos"
