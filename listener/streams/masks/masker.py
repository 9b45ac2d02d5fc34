"""The rules that mask a payload's fields, its texts and a task's log."""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator
from fnmatch import translate
from functools import cached_property, lru_cache, partial
from typing import Any

from msgspec import Struct, msgpack, structs

from listener.model.differences import MASK
from listener.model.errors import UsageError
from listener.streams.decoding import Document
from listener.streams.masks import commands, shapes
from listener.streams.masks.assignments import assignments
from listener.streams.masks.json_strings import JsonStrings
from listener.streams.masks.task_secrets import TaskSecrets
from listener.streams.masks.words import Span, holds_secret_key, looks_secret

Finder = Callable[[str], Iterable[Span]]

_MASK_BYTES = re.compile(MASK.pattern.encode())
# A short flag is one letter, since `-phunter2` glues a value on. A long one with more digits than `--s3-bucket` or
# `--sha256` may be a value too.
_FLAG = re.compile(
    r"(--[A-Za-z][\w.-]{0,63}|-[A-Za-z][A-Za-z_.-]{0,63})=(?!=)"
    r"|(?:--[a-z][a-z_.-]{0,63}+(?:[0-9]{1,3}[a-z_.-]{0,63}+)?|-[A-Za-z]|--?)\Z"
)
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w{0,63}=(?!=|\Z)")
# The short flags with which common programs take a password.
_PASSWORD_FLAGS = ("-a", "-p", "-P", "-u", "-w")
# Ids, digests and times are most of what is new in a revision. No built-in rule finds anything in them.
_INERT = re.compile(r"(?:containerd://|sha256:)?[0-9a-fTZ:.+-]*+")
_ONE_WORD = re.compile(r"[\w./\[\]-]*+")
_MAX_PASSES = 12
_REMEMBERED, _SHORT = 4096, 256
# As MessagePack. Decoded, a part takes about six times that.
_BYTES_OF_PARTS, _SMALL_PART = 2**19, 2**14


class MaskSettings(Struct, forbid_unknown_fields=True, frozen=True):
    keep: tuple[str, ...] = ()
    """Names of variables, flags, meta keys and annotations to leave readable; `*` matches any that looks harmless."""
    patterns: tuple[str, ...] = ()
    """Regular expressions whose matches are masked in every text."""
    strict: bool = False
    """Mask all meta and annotations, whatever their keys."""


def blanked(payload: bytes) -> bytes:
    """The payload without fingerprints, on which listeners with different keys agree."""
    return _MASK_BYTES.sub(b"[masked]", payload) if b"[masked:" in payload else payload


class Masker:
    """The rules that sources apply to their own payloads' fields. Masking twice changes nothing."""

    def __init__(self, key: bytes, settings: MaskSettings | None = None) -> None:
        settings = settings or MaskSettings()
        self._given = key, settings
        self._key = hashlib.blake2s(key).digest()
        self.key_id = hashlib.blake2s(b"id", key=self._key, digest_size=2).hexdigest()
        self._strict = settings.strict
        self._names = frozenset(name for name in settings.keep if not re.search(r"[*?\[]", name))
        self._keep = re.compile("|".join(map(translate, settings.keep)) or "(?!)")
        self._keeps_any = bool(settings.keep)
        self._configured = self
        self._hash = hashlib.blake2s(key=self._key, digest_size=4)
        self._mask = _remembering(self._new_mask)
        self._parts: dict[tuple[object, bytes], Document] = {}
        self._size_of_parts = 0
        self._patterns = [partial(_outside_masks, _compile(pattern)) for pattern in settings.patterns]
        # Every release has applied these first, one after the other. While that stays so, a stored text comes out as
        # its original does. A new rule belongs in the second list.
        self._first: list[Finder] = [
            *self._patterns,
            *commands.FIRST_WORDINGS,
            self._url_credentials,
            shapes.url_queries,
        ]
        self._second: list[Finder] = [
            *commands.WORDINGS,
            commands.short_flags,
            shapes.url_paths,
            shapes.tokens,
            shapes.private_keys,
            partial(assignments, is_kept=self._is_named),
        ]
        self._strings = JsonStrings(self.text, inert=None if self._patterns else _INERT)

    @cached_property
    def for_stored(self) -> "Masker":
        """For what was masked before: the harmless values that an earlier `keep` left readable stay so."""
        key, settings = self._given
        masker = Masker(key, structs.replace(settings, keep=(*settings.keep, "*")))
        masker._configured = self
        return masker

    def repeated(self, part: Document, rule: Callable[[Document, "Masker"], None]) -> Document:
        """A part that many payloads share, once the rule has masked it in place. The result must not be changed."""
        try:
            key = rule, msgpack.encode(part)
        except (UnicodeError, OverflowError, TypeError, RecursionError):
            rule(part, self)
            return part
        if (known := self._parts.get(key)) is not None:
            return known
        rule(part, self)
        if len(key[1]) <= _SMALL_PART:
            if self._size_of_parts >= _BYTES_OF_PARTS:
                self._parts, self._size_of_parts = {}, 0
            self._size_of_parts += len(key[1])
            self._parts[key] = part
        return part

    def value(self, value: Any) -> Any:
        """Every text and number in the value; its shape and keys stay."""
        if isinstance(value, str):
            return value and self._mask(value)
        if isinstance(value, dict):
            return {name: self.value(item) for name, item in value.items()}
        if isinstance(value, list):
            return [self.value(item) for item in value]
        if value is None or isinstance(value, bool):
            return value
        return self._mask(str(value))

    def named(self, name: object, value: Any) -> Any:
        """A value that is secret unless the operator keeps its name, such as an environment variable."""
        if self._keeps_any and isinstance(name, str):
            if self._is_named(name):
                return value
            if self._fits_wildcard(name):
                return self._uncovered(value)
        return self.value(value)

    def opaque(self, name: str, value: Any) -> Any:
        """A value that holds secrets which no rule can find, so that no wildcard uncovers it."""
        return value if self._is_named(name) else self.value(value)

    def variables(self, values: Any) -> Any:
        if isinstance(values, dict):
            return {name: self.named(name, value) for name, value in values.items()}
        if isinstance(values, list):
            return [self._assignment(item) if isinstance(item, str) else self.variables(item) for item in values]
        return self.value(values)

    def arguments(self, arguments: Any) -> Any:
        """Each argument; a flag keeps its name."""
        if not isinstance(arguments, list):
            return self.value(arguments)
        masked, name = [], None
        for argument in arguments:
            flag = _FLAG.match(argument) if isinstance(argument, str) else None
            if flag is None or (name and looks_secret(name)):
                masked.append(self.named(name, argument))
                name = None
            elif flag[1]:
                masked.append(flag[0] + self.named(flag[1], argument[flag.end() :]))
                name = None
            else:
                masked.append(argument)
                name = argument if argument != "--" else None
        return masked

    def command(self, command: Any) -> Any:
        """All after the first word. That is an argument too if it is a flag, for an image's entrypoint."""
        if isinstance(command, list):
            if command and str(command[0]).startswith("-"):
                return self.arguments([self._first_flag(command[0]), *command[1:]])
            return [*map(self.command, command[:1]), *self.arguments(command[1:])]
        if not isinstance(command, str) or _ASSIGNMENT.match(command.lstrip()):
            return self.value(command)
        words = command.split(maxsplit=1)
        if words and words[0].startswith("-"):
            return " ".join([self._first_flag(words[0]), *map(self._mask, words[1:])])
        return f"{words[0]} {self._mask(words[1])}" if len(words) == 2 else command

    def by_key(self, value: Any) -> Any:
        """Labels and opaque configuration: whatever lies under a key that looks secret."""
        if isinstance(value, str):
            return self._mask(value) if ("=" in value or '"' in value) and holds_secret_key(value) else value
        if isinstance(value, dict):
            return {name: self._setting(name, item) for name, item in self._pair(value).items()}
        return [self.by_key(item) for item in value] if isinstance(value, list) else value

    def meta(self, values: Any) -> Any:
        """Meta and annotations: by key, or all when strict or when there are no keys to go by."""
        return self.variables(values) if self._strict or not isinstance(values, dict) else self.by_key(values)

    def text(self, text: str) -> str:
        """Messages and all other free text. The result depends on nothing but the text and the settings."""
        if not self._patterns and _ONE_WORD.fullmatch(text) and not [*shapes.tokens(text), *shapes.url_paths(text)]:
            return text
        # A new mask can make a match of what is beside it, and masking twice must change nothing.
        for _ in range(_MAX_PASSES):
            before = text
            for find in self._first:
                text = self._replaced(text, find(text))
            if text == before and (text := self._replaced(text, _together(self._second, text))) == before:
                return text
        return self._mask(text)

    def log(self, text: str, specs: Iterable[Document]) -> str:
        """A task's log: as any text, and the task's own secrets too, which its masked `specs` hold fingerprints of."""
        if own := list(TaskSecrets(specs, self.key_id, self._fingerprint)(_starred(text))):
            # All in one step: where the password is `password`, masking it first would hide the name from other rules.
            first = [span for find in self._first for span in find(text)]
            text = self._replaced(text, [*own, *first, *_together(self._second, text)])
        return self.text(text)

    def finish(self, document: Document) -> bytes:
        """The document as JSON, once `text` has seen every string in it but the keys."""
        return self._strings.masked(document)

    def _url_credentials(self, text: str) -> list[Span]:
        """In `sqlserver://db;password=p@ss` the `@` belongs to a setting's value, all of which must go."""
        spans = list(shapes.url_credentials(text))
        if ends := {end for start, end in spans if "=" in text[start:end].rstrip("=")}:
            for start, end in assignments(_starred(text), self._is_named):
                if text[start - 1] == "=" and not ends.isdisjoint(range(start, end)):
                    spans.append((start, end))
        return spans

    def _replaced(self, text: str, spans: Iterable[Span]) -> str:
        """Spans that overlap become one mask."""
        merged: list[Span] = []
        for start, end in sorted(spans):
            if merged and start < merged[-1][1]:
                merged[-1] = merged[-1][0], max(end, merged[-1][1])
            elif start < end:
                merged.append((start, end))
        parts: list[str] = []
        done = 0
        for start, end in merged:
            parts += text[done:start], self._mask(text[start:end])
            done = end
        return "".join([*parts, text[done:]])

    def _is_named(self, name: str) -> bool:
        """Whether `keep` spells the name out."""
        return name in self._names or name.lstrip("-") in self._names

    def _fits_wildcard(self, name: str) -> bool:
        fits = self._keeps_any and (self._keep.match(name) or self._keep.match(name.lstrip("-")))
        return bool(fits) and not looks_secret(name) and name not in _PASSWORD_FLAGS

    def _uncovered(self, value: Any) -> Any:
        """What a wildcard leaves readable: all but what lies under a secret-looking key, and what `text` will find."""
        if isinstance(value, dict):
            return {
                name: self.opaque(name, item) if looks_secret(name) else self._uncovered(item)
                for name, item in self._pair(value).items()
            }
        return [self._uncovered(item) for item in value] if isinstance(value, list) else value

    def _pair(self, value: Document) -> Document:
        if isinstance(name := value.get("name"), str) and "value" in value and looks_secret(name):
            return value | {"value": self.opaque(name, value["value"])}
        return value

    def _setting(self, name: str, value: Any) -> Any:
        if looks_secret(name) or (self._keeps_any and (self._is_named(name) or self._fits_wildcard(name))):
            return self.named(name, value)
        return value if isinstance(value, str) and "=" not in value and '"' not in value else self.by_key(value)

    def _first_flag(self, flag: Any) -> Any:
        """Release 0.1.0 stored a command's first word as it was, so a readable value there proves no earlier `keep`."""
        return self._configured.arguments([flag])[0]

    def _assignment(self, item: str) -> str:
        name = _ASSIGNMENT.match(item)
        return f"{name[0]}{self.named(name[0][:-1], item[name.end() :])}" if name else str(self.value(item))

    def _new_mask(self, secret: str) -> str:
        if secret.startswith("[masked:") and MASK.fullmatch(secret):
            return secret
        return f"[masked:{self.key_id}:{self._fingerprint(secret)}]"

    def _fingerprint(self, secret: str) -> str:
        fingerprint = self._hash.copy()
        fingerprint.update(secret.encode(errors="surrogatepass"))
        return fingerprint.hexdigest()


def _starred(text: str) -> str:
    """With stars in place of each mask, so that no rule can depend on a fingerprint, and so on the key."""
    return MASK.sub(lambda mask: "*" * len(mask[0]), text) if "[masked:" in text else text


def _together(finders: list[Finder], text: str) -> list[Span]:
    starred = _starred(text)
    return [span for find in finders for span in find(starred)]


def _outside_masks(pattern: re.Pattern[str], text: str) -> Iterator[Span]:
    start = 0
    for mask in (*MASK.finditer(text), None):
        yield from (match.span() for match in pattern.finditer(text, start, mask.start() if mask else len(text)))
        start = mask.end() if mask else start


def _remembering(function: Callable[[str], str]) -> Callable[[str], str]:
    """All allocations of a job, and all revisions of each, repeat the same short values."""
    cached = lru_cache(maxsize=_REMEMBERED)(function)
    return lambda value: cached(value) if len(value) <= _SHORT else function(value)


def _compile(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except re.error as error:
        raise UsageError(f"an entry of mask.patterns is not a regular expression: {error}") from None


def apply(document: Document, field: str, rule: Callable[[Any], Any]) -> None:
    """Mask one field in place, if it is there."""
    if document.get(field):
        document[field] = rule(document[field])
