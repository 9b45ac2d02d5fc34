"""Reduces an error to what stays the same each time that its fault occurs."""

import re
from collections.abc import Iterable

from listener.model.error_lines.common_faults import is_disk_full, network_fault
from listener.model.error_lines.finding import GAP, MAX_ERROR
from listener.model.error_lines.lines import uncoloured
from listener.model.error_lines.patterns import pattern
from listener.model.error_lines.prefixes import DAY, MONTH, split_prefix
from listener.model.error_lines.scheduler_wordings import image_in, registry_fault, reworded

BLANK = "*"

# A dotted name that is not a file's or a host's
_LOGGER = pattern(
    r"(?!\S*\.(?:com|net|org|io|local|internal|svc|consul|csv|txt|sql|xml|ini|env|ya?ml|json|toml|conf): )"
    r"(?:root|__main__|[a-z_]\w*(?:\.[a-z_]\w*)+): "
)
_LEAD_IN = pattern(r'^(?:Caused by: |\[cause\]: |---> |Exception in thread "[^"]*" |E {2,}|\d: )')
_PATH = r"[^\s'\"`:,;()\[\]]"
_TEMPORARY = rf"(?<![\w./])(?:/private)?/(?:tmp|var/tmp|var/folders|scratch|dev/shm)/{_PATH}*"
_UUID = r"[0-9a-fA-F]{8}(?:[-_][0-9a-fA-F]{4}){3}[-_][0-9a-fA-F]{12}"
# Kubernetes makes names from an alphabet without vowels.
_GENERATED = "[bcdfghjklmnpqrstvwxz2456789]"
_SUFFIX = rf"(?:-{_GENERATED}{{6,10}}|-\d+)?-(?!https|xhtml){_GENERATED}{{5}}(?![\w-])"
_UNIT = r"(?:[nuµm]?s|[mhd]|(?i:[kmgtp]i?b?|b)|%)"

# The numbers that tell one fault from another.
_CODES = pattern(
    r"\b(?i:errno|winerror|os error|sqlstate|signal|(?:status|error|exit|response)[ _]?code|status|code)"
    r"[\"']?[ :=\[(]{1,3}-?\d[\dA-Z]{0,4}\b(?![.:/-]\d)"
    r"|\b(?i:error) \d{1,5}\b(?![.:/-]\d| [a-z])|\b(?:E\d{4}|(?:TS|CS|ORA-|MSB|LNK)\d{4,5})\b"
    r"|(?:No module named|Cannot find (?:module|package)) '[\w@][\w.@/-]*'|\b(?:u?int|float)(?:8|16|32|64)\b"
)
_OF_HTTP = pattern(r"(?i:http|upstream|respon[ds]|returned|answered|replied)|\b(?:GET|POST|PUT|PATCH|DELETE)\b")
_HTTP_STATUS = pattern(
    r"(?<=[ =(\[])(?<!port )(?<!line )(?<!after )(?<!of )(?:40\d|41[0-5]|42[29]|50[0-4])"
    r"(?![\w%]|[.:/-]\d| (?:ms|bytes|rows|items|records)\b)"
)
_BEFORE_NAMES = pattern(
    r"\[masked:[\w:]*\]?|(?<![\w.+-])[\w.+-]++@[a-z][\w-]*+\.[a-z.]+\b"
    rf"|(?<!{_PATH})/{_PATH}*?/(?:allocs?|pods|runs)/{_UUID}|{_UUID}"
    rf"|(?:{DAY},? )?(?:\d\d?[ /-])?\b{MONTH}[ /-]+\d+|(?<=\d)T(?=\d\d:?\d\d)"
    rf"|(?<=\d\d) ?(?:[AP]M|UTC|GMT|CES?T|[ECMP][SD]T)\b|\b0x[0-9a-fA-F]+"
    r"|(?<![\w:])(?=[0-9a-f:]*\d)(?:(?:[0-9a-f]{1,4}:){5,7}|(?:[0-9a-f]{1,4}:){1,6}:(?:[0-9a-f]{1,4}:){0,5}"
    r"|::)[0-9a-f]{1,4}\b"
    r"|(?<=\w)\?\w+=[^\s\"']*"
)
_NAMED_VALUE = pattern(
    r"((?:[a-z][_.-]id|[a-z]I[Dd]|\b(?:id|ID|uid|uuid|pid))[\"']?(?:=|: ?)[\"']?|\bthread ['\"]|\bin thread \")[\w.:-]+"
)
_POD_SUFFIX = pattern(_SUFFIX)
_TEMPORARY_PATH = pattern(_TEMPORARY)
_ANY_PATH = pattern(rf"(?<!{_PATH}){_PATH}*/{_PATH}*")
_DISK_FULL = pattern(r"(?i)no space left on device|disk quota exceeded")
_MISSING = pattern(r"(?i)no such file|not found|not exist")
_PLAIN_FILE = pattern(r"/(?!tmp)[a-z][a-z_-]*\.[a-z]{1,5}$")
_WORD = pattern(r"[A-Za-z0-9]+")
_HEX = pattern(r"(?=.*\d)(?:[0-9a-f]{6,}|[0-9A-F]{6,})|[a-f]{7,}")
_DIGIT_RUN = pattern(r"\d+")
_NUMBER = pattern(
    rf"(?:(?<![\w*])-)?\d+(?:\.\d+)?(?:e[+-]?\d+)?(?: ?{_UNIT}(?![A-Za-z])|(?:st|nd|rd|th|Z)\b"
    r"| (?:(?:milli)?second|sec|minute|min|hour|day|byte)s?\b)?"
)
_DRESSED_BLANK = pattern(r"\[\*\]|-\*")
_PLURAL = pattern(r"(\* [a-z]+?)s\b")
_BLANKS = pattern(r"\*(?:[\s.,:/+_-]*+\*)+")
# As a task's name, these are more likely to be in an error by chance, as in "could not connect to server".
_COMMON_NAMES = pattern(
    "app|main|server|service|client|worker|job|task|default|db|database|redis|postgres|mysql|api|web|proxy"
    "|error|init|setup|test|build|run|import|load|config|data|backup|connect"
)
_KINDS = r"(?i:job|task|group|container|pod|node|service|step|allocation)[ =:]{1,2}[\"']?"
_KEPT_OF_A_CUT = (160, 60)


def template(error: str, own_names: Iterable[str] = ()) -> str:
    """`own_names` are those of the failure's node, allocation, job and task."""
    text = uncoloured(error[: 4 * MAX_ERROR]).strip()
    text = reworded(_without_prefix(text) or text)
    if is_disk_full(text):
        return "no space left on device"
    kept = []
    if image := image_in(text):
        if fault := registry_fault(text, image):
            text = fault
        else:
            # Another tag is another image, and an image is often named after its job.
            kept.append(image)
            text = text.replace(image, BLANK)
    elif common := network_fault(text):
        return f"{common[0]} {_blank_generated(common[1], own_names)}".rstrip()
    kept += _CODES.findall(text)
    kept += _HTTP_STATUS.findall(text) if _OF_HTTP.search(text) else ()
    text = _blank_generated(text, own_names)
    if len(error) >= MAX_ERROR:
        # Where an error was cut depends on the length of what has now been blanked.
        head, _, tail = text.partition(GAP)
        text = head[: _KEPT_OF_A_CUT[0]] + GAP + tail[-_KEPT_OF_A_CUT[1] :]
    return " | ".join([text, *dict.fromkeys(kept)])


def _without_prefix(text: str) -> str:
    level, _, message = split_prefix(text)
    if level and (logger := _LOGGER.match(message)):
        message = message[logger.end() :]
    return _LEAD_IN.sub("", message)


def _blank_generated(text: str, own_names: Iterable[str]) -> str:
    text = (_ANY_PATH if _DISK_FULL.search(text) else _TEMPORARY_PATH).sub(BLANK, _keep_missing_file(text))
    text = _NAMED_VALUE.sub(rf"\1{BLANK}", _BEFORE_NAMES.sub(BLANK, text))
    text = _POD_SUFFIX.sub(BLANK, text)
    for name in sorted({_POD_SUFFIX.sub("", name) for name in own_names if name}, key=lambda name: (-len(name), name)):
        text = _blank_name(text, name)
    text = _NUMBER.sub(BLANK, _WORD.sub(lambda word: BLANK if _is_random(word[0]) else word[0], text))
    return " ".join(
        _PLURAL.sub(r"\1", _BLANKS.sub(BLANK, _DRESSED_BLANK.sub(BLANK, text))).removeprefix(f"{BLANK}: ").split()
    )


def _keep_missing_file(text: str) -> str:
    """The name of a missing file counts even if its directory is temporary."""
    if not _MISSING.search(text):
        return text
    return _TEMPORARY_PATH.sub(lambda path: BLANK + (file[0] if (file := _PLAIN_FILE.search(path[0])) else ""), text)


def _blank_name(text: str, name: str) -> str:
    if not name or name not in text:
        return text
    before = _KINDS if _COMMON_NAMES.fullmatch(name) else r"(?<![\w-])"
    return re.sub(rf"({before}){re.escape(name)}(?![\w-])", rf"\1{BLANK}", text)


def _is_random(word: str) -> bool:
    if len(word) < 6 or word.isdigit():
        return False
    if _HEX.fullmatch(word):
        return True
    runs = len(_DIGIT_RUN.findall(word))
    if len(word) >= 8 and (runs >= 3 or (runs == 2 and not re.search("[a-z]{5}", word))):
        return True
    # A name in camel case has whole words in it.
    return len(word) >= 12 and not re.search("[a-z]{4}", word) and (runs > 0 or not word.isupper())
