"""Installs the servers that the tests and the demo run, from conda-forge and Debian into `.lab/` in the checkout."""

import asyncio
import fcntl
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent
PACKAGES = {
    "nomad": ["nomad 1.11.*"],
    "kubernetes": ["kubernetes-server 1.34.*", "etcd"],
    "helm": ["kubernetes-helm"],
    "postgresql-18": ["postgresql 18.*"],
    "postgresql-15": ["postgresql 15.*"],
}


def programs(name: str) -> Path:
    """The directory that holds one set of programs, installed on first use."""
    prefix = CHECKOUT / ".lab" / name
    done = prefix / ".installed"
    wanted = "\n".join(PACKAGES[name])
    prefix.mkdir(parents=True, exist_ok=True)
    with (prefix.parent / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not done.exists() or done.read_text() != wanted:
            print(f"Installing {', '.join(PACKAGES[name])} from conda-forge into {prefix}", file=sys.stderr)
            with ThreadPoolExecutor(1) as thread:  # The caller may be inside an event loop.
                thread.submit(asyncio.run, _install(PACKAGES[name], prefix)).result()
            done.write_text(wanted)
    return prefix / "bin"


def pgbouncer() -> Path | None:
    """The machine's own, or else Debian's, unpacked so that no service is installed. None if neither can be had."""
    if found := shutil.which("pgbouncer", path=f"{os.environ.get('PATH', os.defpath)}{os.pathsep}/usr/sbin"):
        return Path(found)
    prefix = CHECKOUT / ".lab" / "pgbouncer"
    launcher = prefix / "pgbouncer"
    prefix.mkdir(parents=True, exist_ok=True)
    with (prefix.parent / "pgbouncer.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not launcher.exists():
            try:
                _unpack("pgbouncer", prefix)
            except (OSError, subprocess.CalledProcessError) as error:
                print(f"No PgBouncer: {error} {getattr(error, 'stderr', '')}", file=sys.stderr)
                return None
            libraries = os.pathsep.join(sorted({str(path.parent) for path in prefix.rglob("lib*.so*")}))
            program = shlex.quote(str(prefix / "usr" / "sbin" / "pgbouncer"))
            launcher.touch(0o755)
            launcher.write_text(f'#!/bin/sh\nLD_LIBRARY_PATH={shlex.quote(libraries)} exec {program} "$@"\n')
    return launcher


def _unpack(package: str, prefix: Path) -> None:
    """A Debian package, and those of its libraries that the machine lacks."""
    with tempfile.TemporaryDirectory() as directory:

        def run(*command: str | Path) -> str:
            env = os.environ | {"LC_ALL": "C"}
            return subprocess.run(command, cwd=directory, env=env, check=True, capture_output=True, text=True).stdout

        def download() -> None:
            plan = run("apt-get", "install", "--simulate", "--no-install-recommends", package)
            run("apt-get", "download", package, *re.findall(r"^Inst (lib\S+)(?<!-perl) \(", plan, re.MULTILINE))

        try:
            download()
        except subprocess.CalledProcessError:
            run("apt-get", "update")  # A fresh machine has no package lists.
            download()
        for archive in Path(directory).glob("*.deb"):
            run("dpkg", "-x", archive, prefix)


async def _install(packages: list[str], prefix: Path) -> None:
    from rattler import VirtualPackage, install, solve

    records = await solve(["conda-forge"], packages, virtual_packages=VirtualPackage.detect())
    await install(records, target_prefix=prefix, show_progress=False)


if __name__ == "__main__":
    for chosen in sys.argv[1:] or PACKAGES:
        programs(chosen)
