"""Opens a file and yields its records."""

import io
import os
import re
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Self

from listener.files.json_records import json_records
from listener.files.records import Damaged, Record
from listener.files.text import SPAN, Content, Outline, Text
from listener.files.yaml_records import yaml_records
from listener.model.errors import AlloclogError
from listener.streams.decoding import UnreadableError

# So much damage before the first record means a file of another sort.
_PATIENCE = 1000
_ARCHIVES = {
    rb"PK\x03\x04": "a zip archive",
    rb"(?s).{257}ustar(\x00|  \x00)": "a tar archive",
    rb"\xfd7zXZ\x00": "compressed with xz",
    rb"BZh[1-9]1AY&SY": "compressed with bzip2",
    rb"\x1f\x8b|\x28\xb5\x2f\xfd": "compressed twice",
}
_FOR_PEOPLE = {
    r"Name: {2,}\S": "the output of `kubectl describe`; save `kubectl get -o json` instead",
    r"(NAME|NAMESPACE|LAST SEEN|EVENT) {2,}[A-Z]": "a table from `kubectl get`; add `-o json`",
    r"ID {2,}[=A-Z]": "a table from `nomad`; add `-json`",
    r'(job|variable|locals|resource)( "[^"\n]*")* \{': "HCL; save `nomad job inspect` instead",
    r"<[!?A-Za-z]": "HTML or XML, perhaps a login or error page",
}
_BINARY = re.compile(r"[\x00-\x08\x0e-\x1a]")
_PREAMBLE = re.compile(r"(?:\s+|#.*)*+")
_YAML_START = re.compile(r"---\s|\{\s*[A-Za-z]\w*: ")
# No line of block YAML starts with a bracket, so this is JSON after a cut, a warning or HTTP headers.
_JSON_LINE = re.compile(r'^\x1e?(?:\{\s*["}]|\[\s*[{\]])', re.MULTILINE)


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
            head, text = self._content.head(), Text(self._content)
            for magic, what in _ARCHIVES.items():
                if re.match(magic, head):
                    raise UnreadableError(f"is {what}; unpack it first")
            if head or not self._content.fault:
                yield from self._vetted(json_records(text) if _is_json(text) else yaml_records(text))
            if self._content.fault:
                yield Damaged(text.line, self._content.fault, str(Outline()))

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
        except UnicodeDecodeError as error:
            raise AlloclogError(f"{self.name} is not valid {error.encoding.upper()}; save it as UTF-8") from None
        except UnreadableError as error:
            raise AlloclogError(f"{self.name} {error}") from None


def _is_json(source: Text) -> bool:
    """Otherwise it may be YAML. Raises for what is plainly neither."""
    source.fill(4 * SPAN)  # Enough to see past the remains of a large first line.
    text = source.buffer
    preamble = _PREAMBLE.match(text)
    start = preamble.end() if preamble else 0
    if start == len(text) and source.ended:
        raise UnreadableError("is empty")
    if _BINARY.search(text[:1024].partition("\n")[0]):
        raise UnreadableError("is binary, not JSON or YAML")
    if _YAML_START.match(text, start):
        return False
    for pattern, what in _FOR_PEOPLE.items():
        if re.compile(pattern).match(text, start):
            raise UnreadableError(f"is {what}")
    return text.startswith(("{", "["), start) or _JSON_LINE.search(text) is not None
