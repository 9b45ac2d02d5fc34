"""Finds the machine's own PostgreSQL programs."""

import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from listener.model.errors import AlloclogError, UsageError

OLDEST = 15
USUAL_PLACES = (
    "usr/lib/postgresql/*/bin",  # Debian, Ubuntu, SUSE
    "usr/pgsql-*/bin",  # Red Hat, from the PostgreSQL project's repository
    "usr/libexec/postgresql*",  # Alpine
    "usr/local/pgsql/bin",
    "opt/homebrew/opt/postgresql*/bin",
    "usr/local/opt/postgresql*/bin",
    "home/linuxbrew/.linuxbrew/opt/postgresql*/bin",
    "Applications/Postgres.app/Contents/Versions/*/bin",
)


def find_programs(data: Path) -> Path:
    """The directory of a build that can read this data, or of any supported one if there is no data yet."""
    marker = data / "PG_VERSION"
    needed = marker.read_text().strip() if marker.exists() else None
    others = set()
    for directory in _candidates():
        if (version := _major_version(directory)) is None:
            continue
        if (str(version) == needed) if needed else (version >= OLDEST):
            return directory
        others.add(version)
    found = f"only version {' and '.join(map(str, sorted(others)))} was found" if others else "none was found"
    if needed:
        raise AlloclogError(
            f"the data in {data} needs PostgreSQL {needed}, but {found}; "
            f"install version {needed}, or name the directory of its programs in ALLOCLOG_POSTGRES_BIN"
        )
    raise AlloclogError(
        f"alloclog needs PostgreSQL {OLDEST} or newer, but {found}; install it (apt install postgresql, "
        "dnf install postgresql-server, brew install postgresql@18 or conda install -c conda-forge postgresql), "
        "or name a running server in ALLOCLOG_DATABASE_URL"
    )


def _candidates() -> Iterator[Path]:
    if chosen := os.environ.get("ALLOCLOG_POSTGRES_BIN"):
        if not _is_complete(Path(chosen)):
            raise UsageError(f"ALLOCLOG_POSTGRES_BIN is {chosen}, which does not hold the programs postgres and initdb")
        yield Path(chosen).absolute()
    yield from (Path(entry) for entry in os.get_exec_path() if Path(entry).is_absolute())
    for pattern in USUAL_PLACES:
        yield from sorted(Path("/").glob(pattern), reverse=True)
    yield from (Path(prefix, "bin") for prefix in (os.environ.get("CONDA_PREFIX"), sys.prefix) if prefix)


def _is_complete(directory: Path) -> bool:
    return all(os.access(directory / name, os.X_OK) for name in ("postgres", "initdb"))


def _major_version(directory: Path) -> int | None:
    if not _is_complete(directory):
        return None
    try:
        answer = subprocess.run([directory / "postgres", "--version"], capture_output=True, timeout=30).stdout
    except (OSError, subprocess.TimeoutExpired):
        return None
    match = re.search(rb"\(PostgreSQL\) (\d+)", answer)
    return int(match[1]) if match else None
