"""Opens a file and yields its records."""

import io
import json
import os
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Self

from listener.files import forms
from listener.files.content import Content
from listener.files.json_text import JsonText
from listener.files.records import Damaged, Record
from listener.files.window import Window
from listener.files.yaml_text import yaml_records
from listener.model.errors import AlloclogError
from listener.streams.decoding import UnreadableError

# So much damage before the first record means a file of another sort.
_PATIENCE = 1000


class RecordFile:
    """A context manager to iterate over once. `-` is standard input.

    Entering and iterating raise AlloclogError for a file that can't be read, or that holds no objects at all.
    """

    def __init__(self, path: str) -> None:
        self._path = path
        self.name = "standard input" if path == "-" else path
        self.size: int | None = None
        """In bytes, as stored; None for a pipe."""
        self._opened = ExitStack()
        self._content = Content(io.BytesIO())

    @property
    def position(self) -> int:
        """How much of `size` has been read."""
        return self._content.position

    def __enter__(self) -> Self:
        with self._explained():
            file = sys.stdin.buffer if self._path == "-" else self._opened.enter_context(Path(self._path).open("rb"))
            if self._path != "-" and stat.S_ISREG((status := os.fstat(file.fileno())).st_mode):
                self.size = status.st_size
        self._content = Content(file)
        return self

    def __exit__(self, *_: object) -> None:
        self._opened.close()

    def __iter__(self) -> Iterator[Record | Damaged]:
        with self._explained():
            head = self._content.head()
            forms.refuse_archive(head)
            window = Window(io.TextIOWrapper(io.BufferedReader(self._content), json.detect_encoding(head), "replace"))
            if head or not self._content.fault:
                yield from self._vetted(JsonText(window) if forms.is_json(window) else yaml_records(window))
            if self._content.fault:
                yield Damaged.of(window.line, self._content.fault, "")

    def _vetted(self, found: Iterable[Record | Damaged]) -> Iterator[Record | Damaged]:
        """Holds damage back until a record shows that this is a file of records."""
        items = iter(found)
        held: list[Damaged] = []
        for item in items:
            if isinstance(item, Record):
                yield from held
                # Nomad's heartbeat is an empty object.
                if item.document:
                    yield item
                yield from (item for item in items if isinstance(item, Damaged) or item.document)
                return
            held.append(item)
            if len(held) >= _PATIENCE:
                break
        if held and not self._content.fault:
            raise UnreadableError(f"holds no JSON or YAML objects (line {held[0].line}: {held[0].error})")
        yield from held

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise AlloclogError(f"{self.name}: {(error.strerror or 'cannot be read').lower()}") from None
        except UnreadableError as error:
            raise AlloclogError(f"{self.name} {error}") from None
