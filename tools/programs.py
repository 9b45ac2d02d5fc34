"""Installs the servers that the tests and the demo run, from conda-forge into `.lab/` in the checkout."""

import asyncio
import fcntl
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent
PACKAGES = {
    "nomad": ["nomad 1.11.*"],
    "kubernetes": ["kubernetes-server 1.34.*", "etcd"],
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


async def _install(packages: list[str], prefix: Path) -> None:
    from rattler import VirtualPackage, install, solve

    records = await solve(["conda-forge"], packages, virtual_packages=VirtualPackage.detect())
    await install(records, target_prefix=prefix, show_progress=False)


if __name__ == "__main__":
    for chosen in sys.argv[1:] or PACKAGES:
        programs(chosen)
