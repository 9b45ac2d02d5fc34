"""Replaces secrets with keyed fingerprints, so that a change shows while the value does not."""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator
from fnmatch import translate
from functools import cached_property, lru_cache
from typing import Any, AnyStr, TypeVar

from msgspec import Struct, structs

from listener.model.differences import MASK
from listener.model.errors import UsageError
from listener.streams.decoding import Document, decode, encode

T = TypeVar("T")

_MASK_BYTES = re.compile(MASK.pattern.encode())
_SECRET_KEY = re.compile(
    r"secret|token(?!iz)|passw|passphrase|credential|authoriz|bearer|cookie|signature|webhook|conn(ection)?.?str"
    r"|(api|access|account|app|auth|client|encrypt(ion)?|licen[cs]e|master|priv(ate)?|session|sign(ing)?|ssh|tls).?key"
    r"|basicauth|(admin|db|pg|root|user)(pass|pwd)|(?<![a-z])(o?auth|creds?|dsn|jwt|key|pass|pat|pw|pwd|salt)(?![a-z])",
    re.IGNORECASE,
)
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_INNER_KEY = re.compile(r'(?<![\w.-])([\w.-]{1,128}+)(?:=|\\*+"\s*+:)')
# A short flag is one letter, since `-phunter2` glues a value on. A long one with more digits than `--s3-bucket` or
# `--sha256` may be a value too.
_FLAG = re.compile(
    r"(--[A-Za-z][\w.-]{0,63}|-[A-Za-z][A-Za-z_.-]{0,63})=(?!=)"
    r"|(?:--[a-z][a-z_.-]{0,63}+(?:[0-9]{1,3}[a-z_.-]{0,63}+)?|-[A-Za-z]|--?)\Z"
)
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w{0,63}=(?!=|\Z)")
# In an image's name, `@` precedes a digest.
_AT_HOST = r"@(?!sha(?:256|384|512):)"
_CREDENTIALS = re.compile(
    # People leave `/`, `?` and `@` unescaped in passwords, so all after a colon counts, unless it is a port.
    r'(?:(?<=://)(?:[^\s/:?"\[]*+:(?![0-9]{1,5}[/?])(?:(?!://)[^\s"@])*+(?:@[^\s"@?:]*+)*'
    r'|(?!git@)[^\s/?"<>]+)'
    # Go's MySQL driver and go-getter take addresses without a scheme.
    r'|(?<![^\s"\'=(])[\w.-]{1,64}+:(?![/:])[^\s"@]{1,256}+(?=@[\w.-]{1,255}+[(:/]))'
    f"(?={_AT_HOST})"
)
_WORD_WITH_QUERY = re.compile(r'(?<![^\s"<>])([^\s"<>?]*+)\?([^\s"<>]++)')
_REST_OF_STRING = re.compile(rb'(?:[^"\\]++|\\.)*+"')
# Runtimes quote a command that they could not start, and the kubelet a probe's or a hook's. By a word that each has.
_ECHOES = {
    marker: re.compile(rf"({opening}[^\s\"]{{1,1024}}+ )(.{{1,8192}}?)(?={closing})", re.DOTALL)
    for marker, opening, closing in (
        (" could not be found", r'\bbinary \\*+"', r'\\*" could not be found'),
        (" not found under path", r"\bfile (?!\S+ not found)", " not found under path"),
        ("exec: ", r'\bexec: \\*+"', r'\\*": '),
        (": stat ", r'": stat (?!\S+: no such)', ": no such file"),
        (" timed out", r'\bcommand \\*+"', r'\\*" timed out'),
        ("lifecycle hook (", r"lifecycle hook \(\[", r"\]\) for Container"),
    )
}
# Compact JSON has few spaces, so one search that starts at them beats a search for each marker.
_ECHO_MARKER = re.compile(
    " (?:{})".format(
        "|".join(f"(?<={head} ){re.escape(tail)}" for head, _, tail in (each.partition(" ") for each in _ECHOES))
    ).encode()
)
# What a message puts after the URL that it quotes.
_PUNCTUATION = "\\':,)"
_LONG_WORD = re.compile(r"[^\s\"'=,;]{12,}")
_MAX_PASSES = 8
_REMEMBERED, _SHORT = 4096, 256


class MaskSettings(Struct, forbid_unknown_fields=True, frozen=True):
    keep: tuple[str, ...] = ()
    """Names of variables, flags, meta keys and annotations to leave readable; `*` matches anything."""
    patterns: tuple[str, ...] = ()
    """Regular expressions whose matches are masked in every text."""
    strict: bool = False
    """Mask all meta and annotations, whatever their keys."""


def blanked(payload: bytes) -> bytes:
    """The payload without fingerprints, on which listeners with different keys agree."""
    return _MASK_BYTES.sub(b"[masked]", payload) if b"[masked:" in payload else payload


@lru_cache(maxsize=4096)
def looks_secret(name: str) -> bool:
    """Judges the name without its domain: `secrets.example.com/role` is a role."""
    domain, _, rest = name.partition("/")
    return bool(_SECRET_KEY.search(_CAMEL_HUMP.sub("_", rest if rest and "." in domain else name)))


def _holds_secret_key(text: str) -> bool:
    """Embedded JSON, mount options or a connection string. A bare `key` is usually a selector's or a toleration's."""
    return any(key != "key" and looks_secret(key) for key in _INNER_KEY.findall(text))


class Masker:
    """The rules that sources apply to their own payloads' fields. Masking twice changes nothing."""

    def __init__(self, key: bytes, settings: MaskSettings | None = None) -> None:
        settings = settings or MaskSettings()
        self._given = key, settings
        self._key = hashlib.blake2s(key).digest()
        self.key_id = hashlib.blake2s(b"id", key=self._key, digest_size=2).hexdigest()
        self._strict = settings.strict
        self._keep = re.compile("|".join(map(translate, settings.keep)) or "(?!)")
        self._keeps_any = bool(settings.keep)
        self._patterns = [_compile(pattern) for pattern in settings.patterns]
        self._mask = _remembering(self._fingerprint)
        self._in_json = _remembering(self._mask_in_json)

    @cached_property
    def for_stored(self) -> "Masker":
        """For what was masked before: the harmless values that an earlier `keep` left readable stay so."""
        key, settings = self._given
        return Masker(key, structs.replace(settings, keep=(*settings.keep, "*")))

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
        return value if self._keeps_any and self._kept(name) else self.value(value)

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
                return self.arguments(command)
            return [*map(self.command, command[:1]), *self.arguments(command[1:])]
        if not isinstance(command, str) or _ASSIGNMENT.match(command.lstrip()):
            return self.value(command)
        words = command.split(maxsplit=1)
        if words and words[0].startswith("-"):
            return " ".join([*self.arguments(words[:1]), *map(self._mask, words[1:])])
        return f"{words[0]} {self._mask(words[1])}" if len(words) == 2 else command

    def by_key(self, value: Any) -> Any:
        """Labels and opaque configuration: whatever lies under a key that looks secret."""
        if isinstance(value, str):
            return self._mask(value) if ("=" in value or '"' in value) and _holds_secret_key(value) else value
        if isinstance(value, dict):
            if isinstance(name := value.get("name"), str) and "value" in value and looks_secret(name):
                value = value | {"value": self.named(name, value["value"])}
            return {name: self._setting(name, item) for name, item in value.items()}
        return [self.by_key(item) for item in value] if isinstance(value, list) else value

    def meta(self, values: Any) -> Any:
        """Meta and annotations: by key, or all when strict or when there are no keys to go by."""
        return self.variables(values) if self._strict or not isinstance(values, dict) else self.by_key(values)

    def text(self, text: str) -> str:
        """Messages and logs, which can be masked by pattern only."""
        # A new mask can make a match of what is beside it, and masking twice must change nothing.
        for _ in range(_MAX_PASSES):
            before = text
            for pattern in self._patterns:
                text = "".join(self._outside_masks(pattern, text))
            for marker, echo in _ECHOES.items():
                if marker in text:
                    text = echo.sub(lambda match: match[1] + self._mask(match[2]), text)
            if "@" in text:
                text = _CREDENTIALS.sub(lambda match: self._mask(match[0]), text)
            if "?" in text:
                text = _WORD_WITH_QUERY.sub(self._query, text)
            if text == before:
                return text
        return self._mask(text)

    def log(self, text: str, specs: Iterable[Document]) -> str:
        """A task's log: as any text, and the task's own secrets too, which its masked `specs` hold fingerprints of."""
        known = {mask[0] for spec in specs for mask in MASK.finditer(encode(spec).decode())}
        return self.text(_LONG_WORD.sub(lambda word: mask if (mask := self._mask(word[0])) in known else word[0], text))

    def finish(self, document: Document) -> bytes:
        """The document as JSON, once `text` has seen every string in it."""
        payload = encode(document)
        if self._patterns or _ECHO_MARKER.search(payload):
            return encode(_map_texts(document, self.text))
        for sign in (b"?", b"@"):
            if sign in payload:
                payload = b"".join(self._around(sign, payload))
        return payload

    def _around(self, sign: bytes, payload: bytes) -> Iterator[bytes]:
        """Goes straight to the strings that hold the sign, many times faster than a walk of the document."""
        done = 0
        while (found := payload.find(sign, done)) >= 0:
            # A quote within a string is escaped, and one that opens a string never follows a backslash.
            start = payload.rfind(b'"', done, found)
            while payload[start - 1 : start] == b"\\":
                start = payload.rfind(b'"', done, start)
            rest = _REST_OF_STRING.match(payload, found)
            assert rest is not None
            string, is_key = payload[start : rest.end()], payload.startswith(b":", rest.end())
            yield payload[done:start]
            yield string if is_key else self._in_json(string)
            done = rest.end()
        yield payload[done:]

    def _mask_in_json(self, string: bytes) -> bytes:
        return encode(self.text(decode(string)))

    def _kept(self, name: object) -> bool:
        return isinstance(name, str) and bool(self._keep.match(name) or self._keep.match(name.lstrip("-")))

    def _setting(self, name: str, value: Any) -> Any:
        masked = self.value(value) if looks_secret(name) else self.by_key(value)
        return value if masked is value or self._kept(name) else masked

    def _query(self, word: re.Match[str]) -> str:
        address, query = word[1], word[2].rstrip(_PUNCTUATION)
        if query and ("://" in address or ("=" in query and ("/" in address or "@" in address))):
            return f"{address}?{self._mask(query)}{word[2][len(query) :]}"
        return word[0]

    def _assignment(self, item: str) -> str:
        name = _ASSIGNMENT.match(item)
        return f"{name[0]}{self.named(name[0][:-1], item[name.end() :])}" if name else str(self.value(item))

    def _outside_masks(self, pattern: re.Pattern[str], text: str) -> Iterator[str]:
        done = start = 0
        for mask in (*MASK.finditer(text), None):
            for match in pattern.finditer(text, start, mask.start() if mask else len(text)):
                if match[0]:
                    yield text[done : match.start()] + self._mask(match[0])
                    done = match.end()
            start = mask.end() if mask else start
        yield text[done:]

    def _fingerprint(self, secret: str) -> str:
        if secret.startswith("[masked:") and MASK.fullmatch(secret):
            return secret
        fingerprint = hashlib.blake2s(secret.encode(errors="surrogatepass"), key=self._key, digest_size=4)
        return f"[masked:{self.key_id}:{fingerprint.hexdigest()}]"


def _remembering(function: Callable[[AnyStr], T]) -> Callable[[AnyStr], T]:
    """All allocations of a job, and all revisions of each, repeat the same short values."""
    cached = lru_cache(maxsize=_REMEMBERED)(function)
    return lambda value: cached(value) if len(value) <= _SHORT else function(value)


def _compile(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except re.error as error:
        raise UsageError(f"an entry of mask.patterns is not a regular expression: {error}") from None


def _map_texts(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {name: _map_texts(item, change) for name, item in value.items()}
    if isinstance(value, list):
        return [_map_texts(item, change) for item in value]
    return value


def apply(document: Document, field: str, rule: Callable[[Any], Any]) -> None:
    """Mask one field in place, if it is there."""
    if document.get(field):
        document[field] = rule(document[field])
