"""Finds credentials by their own shape: in URLs, as the tokens of well-known services, and as private keys."""

import base64
import re
from collections.abc import Iterator

from listener.streams.masks.words import Span, looks_random

_CREDENTIALS = re.compile(
    # People leave `/`, `?` and `@` unescaped in passwords, so all after a colon counts, unless it is a port.
    r'(?:(?<=://)(?:[^\s/:?"\[]*+:(?![0-9]{1,5}[/?])(?:(?!://)[^\s"@])*+(?:@[^\s"@?:]*+)*'
    r'|(?!git@)[^\s/?"<>]+)'
    # Go's MySQL driver and go-getter take addresses without a scheme.
    r'|(?<![^\s"\'=(])[\w.-]{1,64}+:(?![/:])[^\s"@]{1,256}+(?=@[\w.-]{1,255}+[(:/]))'
    # In an image's name, `@` precedes a digest.
    r"(?=@(?!sha(?:256|384|512):))"
)
_WORD_WITH_QUERY = re.compile(r'(?<![^\s"<>])([^\s"<>?]*+)\?([^\s"<>]++)')
# What a message puts after the URL that it quotes.
_PUNCTUATION = "\\':,)"

_URL_PATH = re.compile(r"""https?://[^\s/"'<>]*+(/[^\s"'<>?]++)""")
_SEGMENT = re.compile(r"(?<=/)[\w=-]{20,}+(?![\w.])")
_HOOK = re.compile(
    r"(?:hooks\.slack(?:-gov)?\.com/(?:services|workflows|triggers)|/receiver/v\d/\w{1,16}+|/api/webhooks|/webhookb2"
    r"|office\.com/webhook|hooks\.zapier\.com/hooks|hc-ping\.com|nosnch\.in|pagerduty\.com/integration"
    r"|datadoghq\.\w{2,3}/v1/input|loggly\.com/(?:inputs|bulk))/([\w@=%+/-]{8,}+)"
    r"|/bot(\d{6,12}:[\w-]{30,}+)|/hooks/(?=[a-z]{0,25}\d)([a-z0-9]{26})\b"
)
_TOKEN = re.compile(
    r"(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{16}(?![A-Z0-9])(?:[\s,:]{1,4}[A-Za-z0-9/+]{40}(?![\w/+]))?"  # AWS
    r"|(?:IQoJb3JpZ2lu|F[wQ]oGZXIvYXdz)[\w/+=]{40,}+"
    r"|AIza[\w-]{30,}+|ya29\.[\w.-]{20,}+|GOCSPX-[\w-]{20,}+"  # Google
    r"|gh[pousr]_[A-Za-z0-9]{20,}+|github_pat_\w{20,}+"
    r"|gl(?:pat|dt|rt|ptt|cbt|ft|imt|oas|soat|agent)-[\w-]{16,}+(?:\.\w++)*+|GR1348941[\w-]{20,}+"  # GitLab
    r"|xox[a-z]-[A-Za-z0-9-]{10,}+|xapp-\d-[A-Za-z0-9-]{10,}+"  # Slack
    r"|[sr]k_(?<![a-z]{2}sk_)(?<![a-z]{2}rk_)(?:live|test|prod)_[A-Za-z0-9]{10,}+|whsec_[A-Za-z0-9+/=]{20,}+"  # Stripe
    r"|hv[sbr]\.[\w-]{20,}+"  # Vault
    r"|sk-(?<![A-Za-z]sk-)(?:(?:proj|ant|svcacct|admin)-[\w-]{20,}+|[A-Za-z0-9]{32,}+)|hf_[A-Za-z0-9]{30,}+"
    r"|npm_[A-Za-z0-9]{36,}+|pypi-AgE[\w-]{40,}+|dckr_[po]at_[\w-]{20,}+|do[opr]_v1_[a-f0-9]{64}|dapi[a-f0-9]{32}"
    r"|SG\.[\w-]{16,64}+\.[\w-]{30,}+|shp(?:at|ca|pa|ss)_[a-f0-9]{32}|gl(?:sa|c)_[\w+/=]{32,}+|tskey-[\w-]{20,}+"
    r"|AGE-SECRET-KEY-1[A-Z0-9]{50,}+|LS0tLS1CRUdJTi[A-Za-z0-9+/=]{40,}+"  # The last is PEM in base64.
    r"|\$(?:2[aby]\$\d\d|apr1|[156])\$[\w./$]{20,}+"  # Hashes of passwords.
    # These are consumed first and judged afterwards, which keeps the search linear.
    r"|eyJ[\w=-]{8,}+(?P<jwt>\.[\w=-]*+(?:\.[\w=-]++){1,3}+|\.eyJ[\w=-]++)?"
    r"|[sb]\.(?<![\w.][sb]\.)(?P<vault>[A-Za-z0-9]{24,}+)(?![\w(])",
    re.ASCII,
)
_BASIC = re.compile(r"[Bb]asic ((?:[A-Za-z0-9+/]{4}){2,}+(?:[A-Za-z0-9+/]{2,3}={1,2})?)")
_KEY_MARKER = re.compile(r"---- ?(BEGIN|END) [A-Z0-9 ]{0,32}PRIVATE KEY(?: BLOCK)? ?-{4,5}")
_KEY_LINE = re.compile(r"[A-Za-z0-9+/]{32,}+=*+(?:(?:\s|\\[nr]){1,16}+[A-Za-z0-9+/]{2,31}+=*+(?![^\r\n\\\"']))?")
_LONGEST_KEY = 16384
# A logger may put its time and level before each line of a key.
_LONGEST_PREFIX = 160


def url_credentials(text: str) -> Iterator[Span]:
    if "@" in text:
        yield from (match.span() for match in _CREDENTIALS.finditer(text))


def url_queries(text: str) -> Iterator[Span]:
    for word in _WORD_WITH_QUERY.finditer(text) if "?" in text else ():
        address, query = word[1], word[2].rstrip(_PUNCTUATION)
        if query and ("://" in address or ("=" in query and ("/" in address or "@" in address))):
            yield word.start(2), word.start(2) + len(query)


def url_paths(text: str) -> Iterator[Span]:
    """Webhooks and log collectors take their token in the path. Digests and ids, which have one case, stay."""
    if "/" not in text:
        return
    yield from (hook.span(hook.lastindex or 0) for hook in _HOOK.finditer(text))
    for url in _URL_PATH.finditer(text):
        for segment in _SEGMENT.finditer(text, *url.span(1)):
            word = segment[0]
            if min(sum(map(str.isupper, word)), sum(map(str.islower, word))) * 5 >= len(word) and looks_random(word):
                yield segment.span()


def tokens(text: str) -> Iterator[Span]:
    for token in _TOKEN.finditer(text):
        if token["jwt"] if token[0].startswith("eyJ") else not token["vault"] or looks_random(token["vault"]):
            yield token.span()
    for login in _BASIC.finditer(text) if "asic " in text else ():
        if len(login[1]) % 4 == 0 and re.fullmatch(rb"[ -9;-~]*+:[ -~]++\n?", base64.b64decode(login[1])):
            yield login.span(1)


def private_keys(text: str) -> Iterator[Span]:
    """Also a key whose start or end is missing, as when a log's tail begins or a message ends within it."""
    markers = list(_KEY_MARKER.finditer(text)) if "PRIVATE KEY" in text else []
    for before, marker, after in zip([None, *markers], markers, [*markers[1:], None], strict=False):
        start, end = marker.start() - text.endswith("-", 0, marker.start()), marker.end()
        if marker[1] == "BEGIN" and after and _is_whole(marker, after):
            end = after.end()
        elif marker[1] == "BEGIN":
            for line in _KEY_LINE.finditer(text, end, after.start() if after else len(text)):
                if line.start() - end > _LONGEST_PREFIX:
                    break
                end = line.end()
        elif not (before and _is_whole(before, marker)):
            for line in reversed(list(_KEY_LINE.finditer(text, before.end() if before else 0, start))):
                if start - line.end() > _LONGEST_PREFIX:
                    break
                start = line.start()
            if start <= _LONGEST_PREFIX and re.fullmatch(r"[A-Za-z0-9+/=\s]*", text[:start]):
                start = 0
        if end - start > len(marker[0]) + 1:
            yield start, end


def _is_whole(first: re.Match[str], second: re.Match[str]) -> bool:
    return (first[1], second[1]) == ("BEGIN", "END") and second.start() - first.end() <= _LONGEST_KEY
