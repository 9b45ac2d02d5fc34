"""Settings from the file, the environment and the flags, in rising order of precedence."""

import contextlib
import json
import os
import re
import secrets
import tempfile
import tomllib
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Literal

import msgspec
import platformdirs
from msgspec import Struct, field

from listener.model.errors import AlloclogError, UsageError
from listener.model.log_settings import LogSettings
from listener.model.retention_settings import RetentionSettings
from listener.model.sizes import parse_size
from listener.model.web_settings import WebSettings
from listener.model.webhook_settings import WebhookSettings
from listener.sources.kubernetes.settings import KubernetesSettings
from listener.sources.mesos.settings import MesosSettings
from listener.sources.nomad.settings import NomadSettings
from listener.store.database import Connection, Database
from listener.streams.masks import Masker, MaskSettings

_CATCH_UP_SECONDS = 20
_MAX_FILE_BYTES = 2**20


class SpoolSettings(Struct, forbid_unknown_fields=True):
    max_size: int | str = "2GiB"
    """For each cluster."""

    @property
    def limit(self) -> int:
        return parse_size("spool.max_size", self.max_size)


class Config(Struct, forbid_unknown_fields=True):
    database_url: str | None = None
    data_dir: str | None = None
    listen: str | None = None
    log_format: Literal["text", "json"] = "text"
    mask: MaskSettings = field(default_factory=MaskSettings)
    spool: SpoolSettings = field(default_factory=SpoolSettings)
    logs: LogSettings = field(default_factory=LogSettings)
    retention: RetentionSettings = field(default_factory=RetentionSettings)
    web: WebSettings = field(default_factory=WebSettings)
    webhook: WebhookSettings = field(default_factory=WebhookSettings)
    nomad: list[NomadSettings] = []
    kubernetes: list[KubernetesSettings] = []
    mesos: list[MesosSettings] = []

    @property
    def directory(self) -> Path:
        return Path(self.data_dir).expanduser().absolute() if self.data_dir else platformdirs.user_data_path("alloclog")

    def database(self, *, writes: bool) -> Database:
        return Database(self.database_url, self.directory, writes=writes)

    def masker(self) -> Masker:
        return Masker(os.fsencode(os.environ.get("ALLOCLOG_MASK_KEY", "")) or self._stored_key(), self.mask)

    def _stored_key(self) -> bytes:
        path = self.directory / "mask.key"
        try:
            if not path.exists():
                path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                # Linked into place when complete: of several processes that start at once, one key wins.
                with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:
                    print(secrets.token_hex(32), file=draft, flush=True)
                    os.fsync(draft.fileno())
                    os.link(draft.name, path)
        except FileExistsError:
            if not path.exists():
                raise AlloclogError(f"the data directory {path.parent} is not a directory") from None
        except OSError as error:
            raise AlloclogError(f"cannot use the data directory {path.parent}: {error.strerror}") from None
        return path.read_bytes().strip()


def load(file: str | None) -> Config:
    file = file or os.environ.get("ALLOCLOG_CONFIG")
    config = _read(file) if file else Config()
    config.database_url = os.environ.get("ALLOCLOG_DATABASE_URL") or config.database_url
    config.data_dir = os.environ.get("ALLOCLOG_DATA_DIR") or config.data_dir
    return config


@contextlib.asynccontextmanager
async def existing(file: str | None) -> AsyncIterator[Connection]:
    """A connection to a database that already holds history. None is created."""
    async with load(file).database(writes=False) as database, database.session() as connection:
        if database.migrated:
            from listener.cli.upkeep import catch_up

            await catch_up(connection, _CATCH_UP_SECONDS)
        yield connection


def _read(file: str) -> Config:
    try:
        with Path(file).expanduser().open("rb") as opened:
            data = opened.read(_MAX_FILE_BYTES + 1)
        if len(data) > _MAX_FILE_BYTES:
            raise UsageError(f"the config {file} is larger than the limit of 1 MiB")
        return msgspec.convert(tomllib.loads(data.decode(json.detect_encoding(data))), Config, strict=False)
    except OSError as error:
        raise UsageError(f"cannot read the config {file}: {error.strerror}") from None
    except UnicodeError:
        raise UsageError(f"the config {file} is not text in UTF-8 or UTF-16; save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"the config {file} is not valid TOML: {error}") from None
    except msgspec.ValidationError as error:
        single = re.fullmatch(r"Expected `array`, got `object` - at `\$\.(\w+)`", str(error))
        reason = f"write [[{single[1]}]] with double brackets" if single else str(error).replace("$.", "")
        raise UsageError(f"the config {file} is wrong: {reason}") from None
