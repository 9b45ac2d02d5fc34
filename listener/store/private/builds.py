"""Finds the machine's own PostgreSQL programs, and runs them as someone other than root, as they demand."""

import contextlib
import os
import pwd
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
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


# The server has no use for alloclog's tokens, and PG* variables would change its settings.
_INHERITED = ("PATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "LD_PRELOAD", "NSS_WRAPPER_PASSWD", "NSS_WRAPPER_GROUP")


@dataclass(frozen=True)
class Account:
    """Who the server runs as: by default the caller; else the caller behind a wrapper, or another user."""

    wrapper: tuple[str, ...] = ()
    uid: int | None = None
    gid: int | None = None

    def give(self, path: Path) -> None:
        """Hand over a file or directory that was made for the server."""
        if self.uid is not None and self.gid is not None:
            os.chown(path, self.uid, self.gid, follow_symlinks=False)

    def spawn(
        self, command: Sequence[str | Path], data: Path, output: int, keep: Sequence[int] = (), script: str = ""
    ) -> subprocess.Popen[bytes]:
        """Start a program on a data directory, out of reach of the terminal's Ctrl-C, with `keep` left open in it."""
        with contextlib.ExitStack() as stack:
            location = str(data.absolute())
            if self != Account() and Path("/proc/self/fd").is_dir():
                # An open directory can be used by an account that may not walk the path to it.
                handle = os.open(data, os.O_RDONLY | os.O_DIRECTORY)
                stack.callback(os.close, handle)
                location, keep = f"/proc/self/fd/{handle}", [*keep, handle]
            return self._popen(command, {"PGDATA": location}, output, keep, script)

    def can_run(self, program: Path) -> bool:
        try:
            return self._popen([program, "--version"], {}, subprocess.DEVNULL, (), "").wait() == 0
        except OSError:
            return False

    def _popen(
        self, command: Sequence[str | Path], variables: dict[str, str], output: int, keep: Sequence[int], script: str
    ) -> subprocess.Popen[bytes]:
        inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        process = subprocess.Popen(
            [*self.wrapper, *command],
            env={**inherited, "LC_ALL": "C", "TZ": "UTC", **variables},
            cwd="/",
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            pass_fds=keep,
            start_new_session=True,
            user=self.uid,
            group=self.gid,
            extra_groups=None if self.uid is None else [],
        )
        assert process.stdin
        with contextlib.suppress(BrokenPipeError), process.stdin:
            process.stdin.write(script.encode())
        return process


def account_for(programs: Path, data: Path) -> Account:
    """The account that can run these programs on this data directory, which need not exist yet."""
    if os.geteuid() != 0:
        return Account()
    owner = data.stat() if data.exists() else None
    if owner and owner.st_uid != 0:
        choices = [Account(uid=owner.st_uid, gid=owner.st_gid)]
    else:
        choices = []
        # initdb looks its user up, so even the id that a user namespace only pretends to have must be a real one.
        users = [user for name in ("postgres", "nobody") if (user := _user(name))]
        if users and (unshare := shutil.which("unshare")):
            choices.append(Account(wrapper=(unshare, "--user", f"--map-user={users[0].pw_uid}")))
        if not owner:
            choices += [Account(uid=user.pw_uid, gid=user.pw_gid) for user in users]
    for account in choices:
        if account.can_run(programs / "postgres"):
            return account
    if owner and owner.st_uid == 0:
        raise AlloclogError(
            f"PostgreSQL does not run as root, and user namespaces are not allowed here; "
            f"give {data} to an unprivileged account with chown -R, or set ALLOCLOG_DATABASE_URL"
        )
    raise AlloclogError(
        f"PostgreSQL does not run as root, and no unprivileged account can run the programs in {programs}; "
        f"run alloclog as an ordinary user, install PostgreSQL for all users, or set ALLOCLOG_DATABASE_URL"
    )


def _user(name: str) -> pwd.struct_passwd | None:
    try:
        return pwd.getpwnam(name)
    except KeyError:
        return None
