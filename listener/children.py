"""How alloclog starts a part of itself as another process, and talks to it.

Each message, either way, is its length followed by MessagePack. A child ends when its standard input closes, however
its parent died.
"""

import asyncio
import contextlib
import sys
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections.abc import Iterable
from pathlib import Path
from typing import Self, TypeVar

import msgspec

T = TypeVar("T")

_PROGRAM = "import sys; sys.path.append(sys.argv[1]); from {} import main; main(*sys.argv[2:])"


def command_for(module: str, *arguments: str) -> list[str]:
    """Calls the module's `main`. Nothing is imported from the working directory, and a bare checkout works too."""
    return [sys.executable, "-P", "-c", _PROGRAM.format(module), str(Path(__file__).parents[1]), *arguments]


class Child:
    """The parent's end."""

    def __init__(self, process: Process) -> None:
        self.process = process

    @classmethod
    async def start(cls, module: str, *, logs: bool) -> Self:
        """Only a child that `logs`, and so masks what it writes, gets standard error."""
        # In a session of its own, a terminal's Ctrl-C passes it by. That is for the parent, which then stops it.
        return cls(
            await asyncio.create_subprocess_exec(
                *command_for(module), stdin=PIPE, stdout=PIPE, stderr=None if logs else DEVNULL, start_new_session=True
            )
        )

    def send(self, message: object) -> None:
        assert self.process.stdin
        self.process.stdin.write(_framed(message))

    async def send_each(self, messages: Iterable[object]) -> None:
        """For `receive_each`. Only one at a time is held in its encoded form. Raises OSError if the child has ended."""
        assert self.process.stdin
        for message in (*messages, None):
            self.send(message)
            await self.process.stdin.drain()

    async def receive(self, shape: type[T]) -> T:
        """Raises EOFError if the child has ended."""
        assert self.process.stdout
        length = int.from_bytes(await self.process.stdout.readexactly(4))
        return msgspec.msgpack.decode(await self.process.stdout.readexactly(length), type=shape)

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            self.process.kill()

    async def stop(self, seconds: float = 0) -> None:
        """Give it so long to end by itself."""
        assert self.process.stdin
        self.process.stdin.close()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.process.wait(), seconds)
        self.kill()
        await self.process.wait()


def receive(shape: type[T]) -> T:
    """In the child."""
    return msgspec.msgpack.decode(sys.stdin.buffer.read(int.from_bytes(sys.stdin.buffer.read(4))), type=shape)


def receive_each(shape: type[T]) -> list[T]:
    """In the child."""
    return list(iter(lambda: receive(shape | None), None))  # type: ignore[arg-type]


def send(message: object) -> None:
    """In the child."""
    sys.stdout.buffer.write(_framed(message))
    sys.stdout.buffer.flush()


def _framed(message: object) -> bytes:
    body = msgspec.msgpack.encode(message)
    return len(body).to_bytes(4) + body
