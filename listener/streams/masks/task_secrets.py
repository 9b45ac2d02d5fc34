"""Finds a task's own secrets in its log, by comparing the fingerprints of its words with those in the spec."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from urllib.parse import unquote

from listener.model.differences import MASK
from listener.streams.decoding import Document
from listener.streams.masks.words import Span, is_placeholder, looks_random, promise_of

# `--password=`, `TOKEN: ` or a URL's scheme, just before a mask.
_LABEL = re.compile(r"""(?:([\w.-]++)[\\"' ]*+[=: ][\\"' ]*+|://)\Z""")
_COLOUR = r"\x1b\[[0-9;]{0,16}m"
# No secret is taken to start or end within a row of one character, such as a progress bar.
_NOT_IN_A_ROW = r"(?!(?<=(.))\1)"
_STARTS = re.compile(
    rf"(?<![^\W_])(?=\S){_NOT_IN_A_ROW}|(?<=\\[nrt])|(?<=%[0-9A-F]{{2}})|(?<=-[a-zA-Z])(?<![^ ]-[a-zA-Z])|{_COLOUR}"
)
_ENDS = re.compile(rf"(?<=\S)(?![^\W_]){_NOT_IN_A_ROW}")
_WORD_ENDS = re.compile(r"""(?<=\S)(?=["'@\\\x1b]|[.,;)\]}]?(?!\S))""")
_LONG_WORD = re.compile(r"\S{16}")
_LONG_RUN = re.compile(r"[\w+/=.~-]{16,}+")
_ESCAPE = re.compile(r"""\\+(?:u(00[0-9a-fA-F]{2})|(["'/\\]))""")
_SHORTEST, _LONGEST = 4, 256
# A secret may hold spaces and punctuation. From each start, this many ends of each kind are tried.
_ENDS_TRIED, _WORD_ENDS_TRIED = 6, 8


class TaskSecrets:
    def __init__(self, specs: Iterable[Document], key_id: str, fingerprint: Callable[[str], str]) -> None:
        self._fingerprint = fingerprint
        self._is_named: dict[str, bool] = {}
        """By fingerprint, whether it stands under a secret-looking name. Any other counts only for a random word."""
        for mask, is_named in _masks(list(specs)):
            if mask[1] == key_id:
                self._is_named[mask[0][-9:-1]] = is_named or self._is_named.get(mask[0][-9:-1], False)

    def __call__(self, log: str) -> Iterator[Span]:
        if not self._is_named:
            return
        any_named = any(self._is_named.values())
        known: dict[str, list[Span]] = {}
        for match in re.finditer(r"[^\r\n]+", log):
            if (line := match[0]) not in known:
                known[line] = list(self._in_line(line)) if any_named or _LONG_WORD.search(line) else []
            yield from ((match.start() + start, match.start() + end) for start, end in known[line])

    def _in_line(self, line: str) -> Iterator[Span]:
        is_named, fingerprint, is_escaped = self._is_named, self._fingerprint, "\\" in line or "%" in line
        for start, end in _candidates(line):
            word = line[start:end]
            # A value that was read from a file often ends with a line feed.
            forms = {word, f"{word}\n"} if " " not in word and line[end : end + 1] in ("", " ", '"', "'") else {word}
            if is_escaped and ("\\" in word or "%" in word):
                forms |= {unquote(word), _ESCAPE.sub(lambda match: match[2] or chr(int(match[1], 16)), word)}
            for form in forms:
                named = is_named.get(fingerprint(form))
                if named is not None and (not is_placeholder(word) if named else looks_random(word)):
                    yield start, end


def _candidates(line: str) -> Iterator[Span]:
    ends, word_ends = ([match.end() for match in pattern.finditer(line)] for pattern in (_ENDS, _WORD_ENDS))
    for match in _STARTS.finditer(line):
        start = match.end()
        near, far = bisect_left(ends, start + _SHORTEST), bisect_left(word_ends, start + _SHORTEST)
        for end in {*ends[near : near + _ENDS_TRIED], *word_ends[far : far + _WORD_ENDS_TRIED], *word_ends[-1:]}:
            if _SHORTEST <= end - start <= _LONGEST:
                yield start, end
    for run in _LONG_RUN.finditer(line):
        if len(run[0]) > _LONGEST:
            # The run may begin with a name, or with the end of an escape, and may end a sentence.
            for skipped in {0, 1, 2, 3, run[0].find("=", 0, _LONGEST) + 1}:
                yield from ((run.start() + skipped, end) for end in {run.end(), run.end() - run[0].endswith(".")})


def _masks(specs: list[Document]) -> Iterator[tuple[re.Match[str], bool]]:
    """Every mask in the specs, and whether its key, the name in its pair or the flag before it promises a secret."""
    pending: list[tuple[Any, object]] = [(specs, None)]
    while pending:
        value, name = pending.pop()
        if isinstance(value, dict):
            label = next((value[key] for key in ("name", "Name", "key", "Key") if key in value), name)
            pending += [(item, label if key in ("value", "Value") else key) for key, item in value.items()]
        elif isinstance(value, list):
            for before, item in zip([None, *value], value, strict=False):
                pending.append((item, before if isinstance(before, str) and before.startswith("-") else name))
        elif isinstance(value, str) and "[masked:" in value:
            for mask in MASK.finditer(value):
                label = _LABEL.search(value, max(0, mask.start() - 128), mask.start())
                is_named = _promises(name) or (label is not None and (label[1] is None or _promises(label[1])))
                yield mask, is_named


def _promises(name: object) -> bool:
    return isinstance(name, str) and (name in ("-a", "-p", "-P") or bool(promise_of(name)))
