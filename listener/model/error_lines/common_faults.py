"""Recognises faults of the system and the network, which each runtime words in its own way."""

from listener.model.error_lines.patterns import pattern

_NO_SPACE = pattern(r"(?i)no space left on device")
# The first row that fits decides.
_OF_THE_NETWORK = (
    (
        "unknown host",
        pattern(
            r"(?i)name or service not known|could(?:n't| not) (?:resolve|translate) host|unable to resolve host"
            r"|no such host|\bENOTFOUND\b|UnknownHostException|NameResolutionError"
        ),
    ),
    (
        "connection refused",
        pattern(r"(?i)connection refused|ECONNREFUSED|^curl: \(7\) .*connect to server|MySQL server on \S+ \(111\)"),
    ),
    ("connection timed out", pattern(r"(?i)connect(?:ion)? timed out|ConnectTimeout|dial tcp \S+ i/o timeout")),
    (
        "untrusted certificate",
        pattern(
            r"(?i)unable to (?:get local issuer|verify the first) certificate|certificate signed by unknown authority"
            r"|unable to find valid certification path"
        ),
    ),
    ("expired certificate", pattern(r"(?i)certificate has expired")),
    ("HTTP 502", pattern(r"(?i)\b502(?: server error)?:? bad gateway|returned error: 502\b")),
    ("HTTP 503", pattern(r"(?i)\b503(?: server error)?:? service (?:temporarily )?unavailable|returned error: 503\b")),
    ("HTTP 504", pattern(r"(?i)\b504(?: server error)?:? gateway time-?out|returned error: 504\b")),
)
_NAME = r"([A-Za-z0-9][\w.-]{0,252}+)"
_HOSTS = (
    # A URL counts only as a request's, since a message may also link to its manual.
    pattern(rf"(?i)\b(?:GET|POST|PUT|PATCH|DELETE|HEAD|url|request to)[ :'\"]{{1,3}}https?://{_NAME}(?!:?[^/@\s]*@)"),
    pattern(rf"(?i)(?:\bconnect(?:ing|ion)? to|\bdial tcp) '?{_NAME}(?=:\d| port \d| \(|/[\d.]+:\d)"),
    pattern(rf"(?i)\b(?:host(?: name| address)?[= ]|server (?:at|on) )['\"\u2018]{_NAME}"),
    pattern(rf"(?:resolve host:|ENOTFOUND|ECONNREFUSED|UnknownHostException:|dial tcp: lookup) {_NAME}"),
    pattern(rf"/dev/tcp/{_NAME}"),
)
# Where only an address is given, a client library's own words still tell what it could not reach.
_SERVERS = (
    ("(PostgreSQL)", pattern(r'connection to server at "|could not connect to server: |PSQLException')),
    ("(MySQL)", pattern(r"connect to (?:local )?MySQL server")),
    ("(Redis)", pattern(r"connect to Redis|redis\.exceptions\.")),
)
_NAMES_NOTHING = pattern(r"[\d.]+|localhost|host\.(?:docker|containers)\.internal")
# It is then the name server that refuses or times out, and not the host.
_OF_A_LOOKUP = pattern(r"\blookup \S+ on \S+ (?:read|write|dial) ")
_SHELLS_PLACE = pattern(r"^\S+: line \d+: ")
_LETTERS = pattern(r"[^\W\d_]+")
_RUNTIMES_WORDS = pattern(
    r"(?i)connect(?:ion|ed|ing)?|e?conn(?:ection)?refused(?:error)?|refused|err(?:or|no)?|os|code|kind|message|panic"
    r"|fatal|dial|tcp|java|net|(?:connect|socket)exception|urllib|urlerror|urlopen|call|failed|localhost"
    r"|curl|to|port|after|ms|dev|the|requested|url|http(?:error)?|ssl|tls|certificate|problem|verify|[cx]"
)
# A file, a host or an address. A name with capitals is rather an exception's, and one before a line number a script's.
_NAMED = pattern(r"(?<![\w.-])[a-z\d_-]++(?:[./:][a-z\d_-]++)++(?![\w(]|\.\w|\"?[:,]? line \d)")
_NO_CLUE = pattern(r"(?!(?:\d+\.){3}\d+:\d)[\d.:/tz-]+|\w\.\w|[\w./-]+\.(?:go|py|js|rs|java|rb|sh|cc?|cpp):[\d:]+")


def is_disk_full(error: str) -> bool:
    return bool(_NO_SPACE.search(error))


def network_fault(error: str) -> tuple[str, str] | None:
    """The fault and the host that it concerns, which is empty if the error says nothing but the fault."""
    row = next((row for row in _OF_THE_NETWORK if row[1].search(error)), None)
    if row is None or _OF_A_LOOKUP.search(error):
        return None
    fault, words = row
    found = {name.lower().rstrip(".") for place in _HOSTS for name in place.findall(error)}
    hosts = [name for name in found if not _NAMES_NOTHING.fullmatch(name)]
    if len(hosts) == 1:
        return fault, hosts[0]
    if server := next((name for name, client in _SERVERS if client.search(error)), None):
        return fault, server
    # Any further word, such as "ledger", may tell which connection it was.
    rest = _LETTERS.findall(words.sub(" ", _SHELLS_PLACE.sub("", error)))
    return (fault, "") if all(map(_RUNTIMES_WORDS.fullmatch, rest)) else None


def clues(error: str) -> set[str]:
    """What another error must also have to be likely to come from the same fault: a file, a host, a network's fault."""
    named = {name for name in _NAMED.findall(error) if not _NO_CLUE.fullmatch(name)}
    return named | {fault for fault, words in _OF_THE_NETWORK if words.search(error)}
