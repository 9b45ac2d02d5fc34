"""Judges whether a name promises a secret, and whether a word looks like one."""

import re
from enum import IntEnum
from functools import lru_cache

Span = tuple[int, int]
"""The start and the end of a secret in a text."""

_SECRET_KEY = re.compile(
    r"secret|token(?!iz)|passw|passphrase|credential|authoriz|bearer|cookie|signature|webhook|conn(ection)?.?str"
    r"|(api|access|account|app|auth|client|encrypt(ion)?|licen[cs]e|master|priv(ate)?|session|sign(ing)?|ssh|tls).?key"
    r"|basicauth|(admin|db|pg|root|user)(pass|pwd)|(?<![a-z])(o?auth|creds?|dsn|jwt|key|pass|pat|pw|pwd|salt)(?![a-z])",
    re.IGNORECASE,
)
# Words that are run together, as in MYSQLPWD and `requirepass`, and abbreviations.
_RUN_TOGETHER = re.compile(
    r"(?:(?<!old)pwd|pswd?|(?<!by)(?<!com)(?<!sur)(?<!tres)(?<!encom)(?<!multi)(?<!over)(?<!under)pass|passcode"
    r"|(?:admin|bind|db|root|sql|user)pw|(?:digest|master|proxy|redis)auth|creds|(?<![a-z])(?:psk|pepper|mnemonic)"
    r"|(?:aes|aws|crypt|deploy|gpg|hmac|pgp|rsa|service|shared|stripe|unseal|write)key|dockerconfigjson)(?![a-z])",
    re.IGNORECASE,
)
_PLAIN_NAME = re.compile(r"[\w ./-]*+")
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_INNER_KEY = re.compile(r'(?<![\w.-])([\w.-]{1,128}+)(?:=|\\*+"\s*+:)')

_FORM = r"(?:_?(?:b64|base|base64|data|hash|hex|plain|raw|str|string|text|value|dev|prod|test|new|old))*$"
_PASSWORD = re.compile(rf"(?:passw(?:or)?ds?|passphrase|passcode|pswd?|[a-z_]pass|pwd|pw){_FORM}|passw(?:or)?d_")
_CREDENTIAL = re.compile(
    r"(?:secret|secret_?id|token|credentials?|creds?|authorization|bearer|cookie|conn(?:ection)?_?str(?:ing)?"
    r"|(?:api|access|account|admin|app|auth|client|crypt(?:ion)?|hmac|licen[cs]e|master|priv(?:ate)?|secret|session"
    r"|shared|sign(?:ing)?|ssh|subscription|tls|unseal)_?keys?|auth(?:_users)?|webhook_?ur[il]|dockerconfigjson"
    rf"|(?<![a-z])(?:dsn|jwt|pass|pat|psk|salt|pepper|mnemonic)){_FORM}"
)
# A name that ends so says something about a secret, and holds none.
_ABOUT_A_SECRET = re.compile(
    r"(?:^(?:no|ask|use|has|is|skip|enable|disable|automount|max|min|num)_.*"
    r"|(?:name|file|path|dir|error|exception)s?"
    r"|_(?:accessor|addr|address|age|algorithm|arn|at|audience|backend|class|command|count|days|disabled|domain"
    r"|duration|enabled?|encoder|endpoint|env|expiration|expires|expiry|failed|field|fingerprint|format|host|ids?|in"
    r"|interval|issuer|kind|len|length|lifetime|limit|location|manager|mb|mechanism|methods?|minutes|mode|mount|ms"
    r"|namespace|policy|port|prefix|prompt|provider|realm|ref|region|required|role|scheme|scopes?|seconds|server"
    r"|service|size|source|status|stdin|store|strategy|timeout|ttl|type|ur[il]|used|user|version|volume)"
    r"|unauthorized|authorized?|serviceaccounttoken|service_account_token_projection|pull_secrets?)$"
)
_NO_VALUE = re.compile(
    r"(?i:true|false|yes|no|on|off|null|nil|none|undefined|empty|unset|enabled|disabled|required|optional|x{3,}"
    r"|[<\[(]?+(?:redacted|hidden|filtered|secure|sensitive|masked|none|nil|empty|unset|set|not)[>\])]?)"
    r"|[\W_]{1,3}|[*•.]*|\$[A-Z_]+|\$[{(][\w.:-]++[})]?|\{\{.*|%[sdvq]"
)
_SYLLABLES = re.compile(r"[A-Z]?[a-z]{3,}|[A-Z]{3,}(?![a-z])")
_UNSPEAKABLE = re.compile(r"[^aeiouy]{5}|^[^aeiouy]+$|^[a-f]+$", re.IGNORECASE)
_CHANGE_OF_CLASS = re.compile(r"[a-z](?=[A-Z0-9])|[A-Z](?=[0-9])|[0-9](?=[A-Za-z])")
_SHORTEST_RANDOM = 16


class Promise(IntEnum):
    """What a name in free text says of the value that follows it."""

    NOTHING = 0
    PERHAPS = 1
    """Such as `key` or `signature`: the value has to look like a secret too."""
    CREDENTIAL = 2
    PASSWORD = 3
    """People choose these, so even an ordinary word counts."""


@lru_cache(maxsize=4096)
def looks_secret(name: str) -> bool:
    """Judges the name without its domain: `secrets.example.com/role` is a role."""
    words = _words(name)
    return bool(_SECRET_KEY.search(words) or (_PLAIN_NAME.fullmatch(words) and _RUN_TOGETHER.search(words)))


def holds_secret_key(text: str) -> bool:
    """Embedded JSON, mount options or a connection string. A bare `key` is usually a selector's or a toleration's.

    A stored value must get the same answer as its original, whose URLs are masked by now. So this test stays as it
    was released, and further names are left to `assignments`.
    """
    return any(key != "key" and _SECRET_KEY.search(_words(key)) for key in _INNER_KEY.findall(text))


@lru_cache(maxsize=16384)
def promise_of(name: str) -> Promise:
    """Stricter than `looks_secret`, since messages are full of names such as `secretName` and `token_ttl`."""
    if not looks_secret(name):
        return Promise.NOTHING
    words = re.sub(r"[^a-z0-9]+", "_", _words(name).lower()).strip("_")
    words = words if words.endswith("64") else words.rstrip("_0123456789")
    if _ABOUT_A_SECRET.search(words) and not re.search(r"secret_?id$|webhook_?ur[il]$", words):
        return Promise.NOTHING
    if _PASSWORD.search(words):
        return Promise.PASSWORD
    return Promise.CREDENTIAL if _CREDENTIAL.search(words) or name.isupper() else Promise.PERHAPS


def is_placeholder(value: str) -> bool:
    """Whether the value is a switch, a reference to a variable, or something that is hidden already."""
    return bool(_NO_VALUE.fullmatch(value))


def looks_random(word: str) -> bool:
    """Whether the word is long, and much of it can't be read as words or as a number."""
    if len(word) < _SHORTEST_RANDOM or " " in word:
        return False
    if len(_CHANGE_OF_CLASS.findall(word)) * 3 >= len(word):
        return True
    rest = _SYLLABLES.sub(lambda part: part[0] if _UNSPEAKABLE.search(part[0]) else "", word)
    unread = sum(map(str.isalnum, rest))
    return unread >= 10 and unread * 2 >= sum(map(str.isalnum, word)) and sum(map(str.isalpha, rest)) >= 3


def _words(name: str) -> str:
    domain, _, rest = name.partition("/")
    return _CAMEL_HUMP.sub("_", rest if rest and "." in domain else name)
