"""The token that keeps the machine's other users, and tasks on its network, from the pages on loopback."""

import contextlib
import os
import secrets
import tempfile
from pathlib import Path

FILE = "web.token"
_BYTES = 24


def local_token(directory: Path) -> str:
    """Made on first use, and made anew if others could have read it. Raises `OSError`."""
    path = directory / FILE
    with contextlib.suppress(FileNotFoundError):
        if token := _read(path):
            return token
        path.unlink()
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    # Linked into place when complete: of several processes that start at once, one token wins.
    with tempfile.NamedTemporaryFile("w", dir=directory) as draft, contextlib.suppress(FileExistsError):
        print(secrets.token_hex(_BYTES), file=draft, flush=True)
        os.link(draft.name, path)
    if not (token := _read(path)):
        raise PermissionError(0, "its file system lets other users read it")
    return token


def sign_in_link(host: str, port: int, token: str) -> str:
    return f"{address_of(host, port)}?token={token}"


def address_of(host: str, port: int) -> str:
    return f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"


def _read(path: Path) -> str | None:
    status = path.stat()
    if status.st_mode & 0o077 or status.st_uid not in (os.geteuid(), path.parent.stat().st_uid):
        return None
    token = path.read_text(errors="replace").strip()
    return token if len(token) >= 2 * _BYTES and token.isascii() and token.isalnum() else None
