"""Finds the values that follow secret-looking names in free text, whatever the syntax.

A message also uses those names as words, as in `failed to get token: connection refused`. So the looser the syntax,
the more the value itself must look like a secret.
"""

import re
from collections.abc import Callable, Iterator

from listener.streams.masks.words import Promise, Span, is_placeholder, looks_random, promise_of

_NAME = re.compile(r"(?:\x1b\[[0-9;]{0,16}m|\\[nrt]|%[0-9A-F]{2})*+([\w.-]*+)", re.ASCII)
_LONGEST_NAME = 128
_COLOUR = r"(?:\x1b\[[0-9;]{0,16}m){0,4}+"
_QUOTE = r"""(?:\\{0,15}+["'])"""
_SPACE = r"(?:\s|\\{1,4}+[nrt]){0,80}+"
_BREAK = r"(?:\r?\n|\\{1,4}+n)"
_LINE = r"(?:[^\n\\]++|\\(?!\\{0,3}n))*+"
_LINK = re.compile(
    # {"name": "password", "value": …}, and its like in YAML, HCL and XML.
    rf"(?P<pair>{_QUOTE}?(?:</\w{{1,16}}>)?,?{_SPACE}(?:{_QUOTE}|<)?(?i:value){_QUOTE}? {{0,40}}+(?:=>|[:=>]) {{0,8}}+)"
    rf"|(?P<element>{_QUOTE}?(?: [^<>\n]{{0,80}}+)?>{_SPACE}(?:<!\[CDATA\[)?(?=[^<]{{1,4096}}+</))"
    rf"|(?:(?P<closed>{_QUOTE}\]?)|(?<=Key) \d)?{_COLOUR}(?P<before>[ \t]{{0,40}}+){_COLOUR}"
    rf"(?P<sign>=>|->(?= )|:=|=(?!=)|:(?!:|//)|%3[Dd]){_COLOUR}(?P<after>[ \t]{{0,40}}+){_COLOUR}"
    rf"|(?P<item>{_QUOTE}(?:,{_SPACE}| )(?={_QUOTE})|{_QUOTE}?{_BREAK} {{0,40}}+- )"
    r"|(?P<space>[ \t]{1,40}+(?:(?:for \S{1,64}+ )?is:? |was |set to |\\\n\s{0,40}+)?)"
)
_OPENING = re.compile(
    r"""(?:[A-Z]\w{0,15}\(|[bru]|\[(?=\\*+["'][^,\]\n]{0,256}+\]))?(\\{0,15}+)(["'`])(?P<triple>\1\2\1\2)?"""
)
_VALUE_FIRST = re.compile(
    rf"""(?i:value){_QUOTE}?[:=] ?{_QUOTE}(?P<value>(?:[^"'\\\n]|\\(?![\\"'])){{1,1024}}+){_QUOTE},?{_SPACE}"""
    rf"{_QUOTE}?(?i:name|key){_QUOTE}?[:=] ?{_QUOTE}(?P<name>[\w.-]{{1,128}}+)"
)
_SQL = re.compile(r"(?i:identified (?:with \w{1,40} )?by) (?=\\*+['\"])")
# A quote or a separator within a word belongs to it, unless another setting follows.
_WORD = re.compile(
    r"""(?:[^\s"'`,;&\\<\x1b]++|["'`](?=[\w!@#$%^&*])|[,;&](?![\s"'\\]|\Z|[\w.-]{1,64}+[=:]"""
    r"""|[A-Z]\w{0,16}+ \w{1,16}+=)|\\(?![\\"'nr])|<(?!/))++"""
)
_REST_OF_LINE = re.compile(r"""(?:[^\s"\\,\x1b]++|\\(?![\\"nr])|,(?! )|[ \t]++(?![\s#]|\Z|[\w.-]{1,64}+(?:=|: )))*+""")
_HEADER = re.compile(r"""(?:[^\r\n"'\\\]\x1b]++|(?<==)\\*+"[^"\n]{0,1024}+")*+""")
_CLAUSE = re.compile(r"""\{[^}\n]{1,256}+\}|[^;\n"']{1,256}+(?=;)""")
_LIST = re.compile(r"\[([^\[\]{}\n]{1,4096}+)\](?!\w)")
_BLOCK = re.compile(rf"[|>][+-]?{_BREAK}(?P<indent> ++)(?P<lines>{_LINE}(?:{_BREAK}++(?P=indent){_LINE})*+)")
_HEREDOC = re.compile(rf"<<-?(?P<end>[A-Z]{{1,16}}+){_BREAK}(?P<lines>{_LINE}(?:{_BREAK}(?! *+(?P=end)\b){_LINE})*+)")
_SCHEME = re.compile(r"(?i:bearer|basic|token|negotiate|ntlm|apikey|splunk|bot|key) +(?=\S)")
_LINE_START = re.compile(r"(?:\A|\n|\\n)[ \t<>#-]*+\Z")
_PLAIN_WORD = re.compile(r"(?:[A-Z]?[a-z]++(?:'[a-z]{1,2})?|[A-Z]{1,5})[.:!?]*+|[1-5]\d\d:?")
_CODE = re.compile(r"[A-Za-z_][\w.]*+(?:\(.*\)|\[.*\]|[(\[]\Z);?|(?:self|this)\..*|await|new")
_LOCATION = re.compile(r"(?:~|\.{0,2})(?:/[a-z0-9_.-]++)++/?:?|https?://.*")
_KEY_MATERIAL = re.compile(r"[\w.-]++=*+|[A-Za-z0-9+/]++=*+")
_KIND_OF_KEY = re.compile(r"(?i:api|access|encryption|licen[cs]e|master|private|recovery|secret|unseal) \Z")
_LETTER_BY_DIGIT = re.compile(r"[A-Za-z]\d|\d[A-Za-z]")
_IMAGE_TAG = re.compile(r"(?:v?\d++(?:\.\d++)++[\w.-]*+|v\d++|latest|main|master|stable|dev|\d{1,5})(?:[@:/].*)?")
# How Nomad says who drained a node: by the public id of a token.
_ACCESSOR = re.compile(r"token:(?:acls-disabled|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})")
# The words with which a message goes on after `token:` or `--password`.
_PROSE = frozenset(
    """a access an and are argument as at auth authentication authorization bad been but by can can't cannot changed
    command connection context could couldn't credential credentials deadline denied deprecated dial did do does doesn't
    environment eof err error expected expired failed failure field file flag for forbidden found from get has have
    header if illegal in incorrect instead invalid is it key length malformed may mismatch missing must needs not of ok
    on only open option or parameter permission please post provided read realm refused rejected requires revoked rpc
    scheme secret secrets should string such that the this timed timeout to token tokens too unable unauthorized
    undefined unexpected unknown unsupported updated use using valid value variable via warning was when will with
    without wrong you your""".split()  # noqa: SIM905
)


def assignments(text: str, is_kept: Callable[[str], bool]) -> Iterator[Span]:
    if _ACCESSOR.fullmatch(text):
        return
    done = 0
    for word in _NAME.finditer(text):
        name = word[1][-_LONGEST_NAME:]
        if word.start(1) < done or not (promise := promise_of(name)) or is_kept(name):
            continue
        if (link := _LINK.match(text, word.end())) and (span := _Value(text, word, link, promise).span()):
            done = span[1]
            yield span
    for pair in _VALUE_FIRST.finditer(text):
        if promise_of(pair["name"]) > Promise.PERHAPS and not is_kept(pair["name"]):
            yield pair.span("value")
    done = 0
    for clause in _SQL.finditer(text):
        if clause.start() >= done and (opening := _OPENING.match(text, clause.end())):
            yield opening.end(), (done := _closing(text, opening))


class _Value:
    """What follows one secret-looking name."""

    def __init__(self, text: str, word: re.Match[str], link: re.Match[str], promise: Promise) -> None:
        self._text, self._link, self._promise = text, link, promise
        self._name = word[1][-_LONGEST_NAME:]
        self._lead = text[max(0, word.start(1) - 48) : word.start(1)]
        if self._name.lower() == "key" and _KIND_OF_KEY.search(self._lead):
            self._promise = Promise.CREDENTIAL
        self._start = link.end()
        self._is_flag = self._name.startswith("-")
        self._is_header = self._name.lower().endswith(("authorization", "cookie"))
        self._starts_line = bool(_LINE_START.search(self._lead))

    def span(self) -> Span | None:
        text, link = self._text, self._link
        if link["element"] is not None and self._lead.endswith(("<", '"', ":")):
            end = text.index("</", self._start)
            return self._if_secret(self._start, self._start + len(text[self._start : end].removesuffix("]]>").rstrip()))
        if link["element"] is not None or (link["item"] and not self._is_flag and not self._is_tuple()):
            return None
        if link["space"] and not self._is_flag:
            return self._in_sentence()
        if link["sign"] and (block := _BLOCK.match(text, self._start) or _HEREDOC.match(text, self._start)):
            return block.span("lines") if self._promise > Promise.PERHAPS else None
        if opening := _OPENING.match(text, self._start):
            return self._quoted(opening)
        if items := _LIST.match(text, self._start):
            return None if is_placeholder(items[0]) else self._if_secret(*items.span(1))
        return self._bare()

    def _is_tuple(self) -> bool:
        return self._lead.endswith(("('", '("', "(b'")) and self._link["item"][1:2] == ","

    def _quoted(self, opening: re.Match[str]) -> Span | None:
        first = self._text[opening.end() : opening.end() + 256]
        # The quote may end the string that holds the name, as in `input("Password: ")`.
        if not first.strip() or re.match(r"[)\],;}](?:\s|\Z)|\s*\+ ", first):
            return None
        if self._promise is Promise.PERHAPS and not self._is_secret(first.partition(opening[2])[0].rstrip("\\")):
            return None
        end = _closing(self._text, opening)
        # Kubernetes names a Secret so: `failed to sync secret: "db" not found`.
        if self._link["sign"] == ":" and self._text.startswith((" not found", " is forbidden"), end + len(opening[0])):
            return None
        return self._if_secret(opening.end(), end)

    def _in_sentence(self) -> Span | None:
        """Nothing but a space follows the name: `Bearer …`, `requirepass …`, `PASSWORD '…'`, `the token is …`."""
        opening = _OPENING.match(self._text, self._start)
        start = opening.end() if opening else self._start
        word = self._first_word(start).rstrip(".:")
        if self._name.lower() == "bearer":
            found = not _is_prose(word) and not re.match(r"(?:realm|error|scope|service)=", word) and len(word) > 3
        elif self._promise is Promise.PASSWORD and opening:
            return self._quoted(opening)
        elif "=" in word.rstrip("=") or _LOCATION.fullmatch(word):
            return None
        elif self._promise is Promise.PASSWORD:
            is_directive = self._name in ("requirepass", "rootpw", "bindpw") and not _is_prose(word)
            found = is_directive or (len(word) > 5 and bool(_LETTER_BY_DIGIT.search(word)))
        else:
            # After `secret` comes the name of a Secret, which Kubernetes keeps in lower case.
            is_name = self._name.lower().endswith("secret") and bool(re.fullmatch(r"[a-z0-9]+([/.-][a-z0-9]+)+", word))
            is_credential = self._promise is Promise.CREDENTIAL
            found = self._name == "masterauth" or (is_credential and not is_name and looks_random(word))
        return (start, self._end_of_word(start)) if found and not is_placeholder(word) else None

    def _bare(self) -> Span | None:
        text, link, start = self._text, self._link, self._start
        if self._is_header and (scheme := _SCHEME.match(text, start)):
            start = scheme.end()
        if self._lead.endswith((";", "; ")) and link["sign"] == "=" and (clause := _CLAUSE.match(text, start)):
            return self._if_secret(*clause.span())
        word = self._first_word(start)
        is_object = word.startswith("{") and not re.match(r"\{[\w!@#$%^&*+/-]++(?:\}|\Z)", word)
        if is_object or not self._is_secret(word):
            return None
        if link["sign"] == ":" and (link["after"] or not link["closed"]):
            if not self._follows_colon(word, start + len(word)):
                return None
        elif link["space"] or link["item"]:
            if word.startswith("--") or re.fullmatch(r"-\w", word) or _is_prose(word):
                return None
        elif link["after"]:
            is_empty = not link["before"] and (_is_prose(word) or "=" in word.rstrip("="))
            if is_empty or _CODE.fullmatch(word):
                return None
        end = self._end_of_word(start)
        if self._is_header and start == self._start and link["sign"] == ":":
            return start, _end(_HEADER, text, end)
        if (self._starts_line and link["after"] and start == self._start) or re.search(r"\n.*:", link["pair"] or ""):
            return start, _end(_REST_OF_LINE, text, end)
        return start, end

    def _follows_colon(self, word: str, end: int) -> bool:
        """Tells YAML, headers and Go's structs from sentences, test results, images and addresses."""
        if self._name in ("PASS", "Pass") or _is_prose(word) or _LOCATION.fullmatch(word):
            return False
        if not self._link["after"]:
            is_image = re.fullmatch(r"(?!x-)[a-z0-9]+-[a-z0-9-]+(?<!key)", self._name) and re.fullmatch(
                r"[0-9a-f]{7,12}|[0-9a-f]{40}|[a-z]+", word
            )
            is_part = self._lead.endswith(("/", ":")) and not self._lead.endswith("/:")
            is_file = re.search(r"\.[a-z]{1,4}\Z", self._name) and word[0].isdigit()
            return not (is_part or is_image or is_file or _IMAGE_TAG.fullmatch(word))
        if self._is_header or not _PLAIN_WORD.fullmatch(word):
            return True
        is_last = not self._text.startswith(" ", end)
        # A sentence about a task or a volume that is called `rotate-password`.
        if not is_last and (self._link["closed"] or ("-" in self._name and not self._starts_line)):
            return False
        if self._promise is Promise.PASSWORD:
            return True
        return word.isalpha() and (is_last or not self._name.isalpha())

    def _first_word(self, start: int) -> str:
        """Enough of it to judge. Reading all of every word could take quadratic time."""
        return _trimmed(self._text[start : _end(_WORD, self._text, start, start + 256)])

    def _end_of_word(self, start: int) -> int:
        return start + len(_trimmed(self._text[start : _end(_WORD, self._text, start)]))

    def _if_secret(self, start: int, end: int) -> Span | None:
        return (start, end) if self._is_secret(self._text[start:end]) else None

    def _is_secret(self, value: str) -> bool:
        if is_placeholder(value) or (self._name.upper() == "PWD" and value.startswith("/")):
            return False
        if self._promise is Promise.PERHAPS:
            if self._name.lower().endswith("webhook") and value.startswith("http"):
                return True
            # A bare `key` is usually a selector's or a map's.
            is_mixed = self._name.lower() != "key" and len(value) >= 8 and _LETTER_BY_DIGIT.search(value)
            return bool(_KEY_MATERIAL.fullmatch(value) and (is_mixed or looks_random(value)))
        return self._promise is Promise.PASSWORD or not re.fullmatch(r"\d{1,3}", value)


def _is_prose(word: str) -> bool:
    return word.lower().rstrip(".:!?") in _PROSE


def _trimmed(word: str) -> str:
    """Without the brackets that close something around it."""
    bare = word.rstrip(")]}")
    unclosed = sum(map(bare.count, "([{")) - sum(map(bare.count, ")]}"))
    return word[: len(bare) + max(0, unclosed)]


def _end(pattern: re.Pattern[str], text: str, start: int, limit: int | None = None) -> int:
    match = pattern.match(text, start, limit or len(text))
    return match.end() if match else start


def _closing(text: str, opening: re.Match[str]) -> int:
    """Where a quoted value ends, or else its line. Each level of escaping doubles the backslashes and adds one."""
    depth, quote = len(opening[1]), opening[2]
    if opening["triple"]:
        return end if (end := text.find((opening[1] + quote) * 3, opening.end())) >= 0 else len(text)
    for mark in re.compile(rf"(?<!\\)(\\*+){quote}(?!(?<=')')(?!(?<=\w')\w)|\n").finditer(text, opening.end()):
        if mark[1] is None:
            return mark.start()
        if len(mark[1]) % (2 * depth + 2) == depth:
            return mark.end(1) - depth
    return len(text)
