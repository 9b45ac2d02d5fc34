"""Sizes in bytes, as people write them in the config."""

import os
import re
import secrets
import tempfile
import tomllib
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import platformdirs
from msgspec import Meta, Struct, field

from listener.model import cluster_rules, times
from listener.model.causes import Cause
from listener.model.cluster_rules import ErrorPattern, Workflow
from listener.model.entries import Statement
from listener.model.errors import AlloclogError, UsageError
from listener.model.retention import Limits
from listener.pipeline.scrubber import Scrubber
from listener.sources.kubernetes.settings import KubernetesSettings
from listener.sources.mesos.settings import MesosSettings
from listener.sources.nomad.settings import NomadSettings
from listener.store.database import Database
from listener.streams.decoding import text_of
from listener.streams.masks import MaskSettings

_SIZE = re.compile(r"\s*(\d{1,15}(?:\.\d+)?)\s*(?:([kmgt])(i)?)?b?\s*", re.IGNORECASE)


def parse_size(key: str, value: int | str) -> int:
    match = _SIZE.fullmatch(str(value))
    size = float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index((match[2] or " ").lower()) if match else 0
    if size < 1024:
        raise UsageError(f'{key} must be a size of at least 1KiB, such as "500MB" or "2GiB"')
    return int(size)


class LogSettings(Struct, forbid_unknown_fields=True, frozen=True):
    """The bounds hold for each cluster."""

    enabled: bool = True
    max_bytes: Annotated[int, Meta(ge=256, le=2**20)] = 16 * 2**10
    """Of each stream of a run."""
    rate: Annotated[float, Meta(ge=0.01, le=1000)] = 5
    """Runs fetched in a second, further tries included."""
    concurrency: Annotated[int, Meta(ge=1, le=64)] = 4
    queue_length: Annotated[int, Meta(ge=1, le=10_000)] = 1000
    """Runs that may wait for their turn."""


class UsageSettings(Struct, forbid_unknown_fields=True, frozen=True):
    """The bounds hold for each cluster."""

    enabled: bool = True
    rate: Annotated[float, Meta(ge=0.01, le=1000)] = 10
    """Requests in a second."""
    concurrency: Annotated[int, Meta(ge=1, le=64)] = 8


_AGE = re.compile(r"\s*(\d{1,9})\s*(s|seconds?|min|minutes?|h|hours?|d|days?|w|weeks?)\s*")
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_LONGEST = 100 * 365 * 86_400


def parse_age(key: str, value: int | str) -> timedelta | None:
    """None for `forever`. A bare number, `m` and zero are refused: misread, each would delete too much."""
    if str(value).strip().lower() == "forever":
        return None
    match = _AGE.fullmatch(str(value).lower())
    seconds = int(match[1]) * _UNITS[match[2][0]] if match else 0
    if not 0 < seconds <= _LONGEST:
        raise UsageError(f'{key} must be an age of up to 100 years, such as "400d", "12h" or "30min", or "forever"')
    return timedelta(seconds=seconds)


class RetentionSettings(Struct, forbid_unknown_fields=True):
    history: int | str = "400d"
    """For how long ended work is kept after it was last stored."""
    logs: int | str | None = None
    """By default 14 days, and the failures' excerpts outlast that."""
    max_size: int | str | None = None
    """Of all clusters' rows and index entries together."""

    def __post_init__(self) -> None:
        _ = self.limits

    @property
    def limits(self) -> Limits:
        size = None if self.max_size is None else parse_size("retention.max_size", self.max_size)
        logs = parse_age("retention.logs", "14d" if self.logs is None else self.logs)
        return Limits(parse_age("retention.history", self.history), logs, size, None if self.logs is None else logs)


class WebSettings(Struct, forbid_unknown_fields=True):
    listen: str = "127.0.0.1:8464"
    """For `serve`. `run` serves the pages beside its probes."""
    token_file: str | None = None
    behind_proxy: bool = False
    """A proxy in front does the sign-in, so no token is needed."""
    hosts: list[str] = []
    """The names by which it is reached, besides localhost and IP addresses."""
    query_seconds: Annotated[float, Meta(ge=0.001, le=600)] = 10
    public_url: str | None = None
    """Where people open the pages. The webhook links to them there."""

    def __post_init__(self) -> None:
        if self.public_url is not None and not re.fullmatch(r"https?://[^\s/?#@]+(/[^\s?#]*)?", self.public_url):
            raise UsageError(
                'web.public_url must be an address with no login or query, such as "https://example.com/alloclog"'
            )


class WebhookSettings(Struct, forbid_unknown_fields=True):
    url: str | None = None
    url_file: str | None = None
    """Read again for each message, so that the URL can be rotated."""
    causes: list[Cause] = []
    """Only failures with one of these; none for all."""
    namespaces: list[str] = []
    settle_seconds: Annotated[float, Meta(ge=0, le=3600)] = 5
    """How long a failure waits for late evidence, and how long work may wait without that being news."""
    fold_seconds: Annotated[float, Meta(ge=0, le=86_400)] = 300
    """For how long after a message the further failures of its incident are gathered for the next."""
    log_wait_seconds: Annotated[float, Meta(ge=0, le=3600)] = 20
    """The longest that a failure waits for its log."""
    send_logs: bool = False
    """Whether an error or an excerpt from a captured log may be sent."""
    overdue: bool | None = None
    """Whether work that has become overdue is announced. By default it is, unless `causes` picks what to send."""


def parse_address(listen: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:\[?(.*?)\]?:)?([0-9]{1,5})", listen)
    if not match or not 0 < int(match[2]) < 2**16:
        raise UsageError(f"cannot listen on {listen!r}: write HOST:PORT, such as 127.0.0.1:9464")
    return match[1] or "127.0.0.1", int(match[2])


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
    usage: UsageSettings = field(default_factory=UsageSettings)
    retention: RetentionSettings = field(default_factory=RetentionSettings)
    web: WebSettings = field(default_factory=WebSettings)
    webhook: WebhookSettings = field(default_factory=WebhookSettings)
    nomad: list[NomadSettings] = []
    kubernetes: list[KubernetesSettings] = []
    mesos: list[MesosSettings] = []
    # The topics of ClusterRules. None leaves the stored rules as they are.
    workflows: list[Workflow] | None = None
    errors: list[ErrorPattern] | None = None

    @property
    def directory(self) -> Path:
        return Path(self.data_dir).expanduser().absolute() if self.data_dir else platformdirs.user_data_path("alloclog")

    def database(self, *, writes: bool) -> Database:
        return Database(self.database_url, self.directory, writes=writes)

    def statements(self) -> list[Statement]:
        return cluster_rules.statements(self, times.now())

    def scrubber(self) -> Scrubber:
        return Scrubber(os.fsencode(os.environ.get("ALLOCLOG_MASK_KEY", "")) or self._stored_key(), self.mask)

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


def _read(file: str) -> Config:
    try:
        with Path(file).expanduser().open("rb") as opened:
            data = opened.read(_MAX_FILE_BYTES + 1)
        if len(data) > _MAX_FILE_BYTES:
            raise UsageError(f"the config {file} is larger than the limit of 1 MiB")
        return msgspec.convert(tomllib.loads(text_of(data, f"the config {file}")), Config, strict=False)
    except OSError as error:
        raise UsageError(f"cannot read the config {file}: {error.strerror}") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"the config {file} is not valid TOML: {error}") from None
    except msgspec.ValidationError as error:
        single = re.fullmatch(r"Expected `array(?: \| null)?`, got `object` - at `\$\.(\w+)`", str(error))
        reason = f"write [[{single[1]}]] with double brackets" if single else str(error).replace("$.", "")
        raise UsageError(f"the config {file} is wrong: {reason}") from None
