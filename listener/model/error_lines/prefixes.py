"""Parts what a logger puts before a message (time, level, process, thread, logger) from the message."""

from enum import IntEnum
from typing import NamedTuple

from listener.model.error_lines.patterns import pattern


class Level(IntEnum):
    NONE = 0
    INFO = 1
    WARNING = 2
    ERROR = 3
    FATAL = 4


LEVELS = {
    name: level
    for level, names in {
        Level.INFO: "trace debug dbg verbose fine info inf information notice log note hint detail statement",
        Level.WARNING: "warn warning wrn",
        Level.ERROR: "error err erro eror severe",
        Level.FATAL: "fatal fata ftl critical crit emerg emergency alert panic dpanic",
    }.items()
    for name in names.split()
}
_INITIALS = {"D": Level.INFO, "I": Level.INFO, "W": Level.WARNING, "E": Level.ERROR, "F": Level.FATAL}

MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
DAY = "(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)"
_CLOCK = r"\d\d?:\d\d:\d\d(?:[.,:]\d{1,9})?(?: ?[AP]M)?(?:Z| ?[+-]\d\d:?\d\d)?(?: (?:UTC|GMT|[A-Z]{1,2}[SDE]T)\b)?"
_DATE = (
    rf"(?:\d{{1,4}}[-/.](?:\d\d?|{MONTH})[-/.]\d{{1,4}}|\d\d? {MONTH} \d{{4}}"
    rf"|(?:{DAY},? )?{MONTH} [ \d]?\d(?:, \d{{4}})?)"
)
_STAMP = pattern(
    # klog and glog, which begin with the level's initial
    r"(?P<initial>[DIWEF])\d{4,8} [\d:.]{8,18} +\d+ \S+:\d+\] "
    # syslog
    rf"|{MONTH} [ \d]\d {_CLOCK} [\w.-]+ [\w./-]+(?:\[\d+\])?: "
    # Redis and Ruby put a little before the time.
    rf"|(?:\d+:[MCSX] |[DIWEF], )?\[?(?:(?:{_DATE}[T _:,-]{{1,2}})?{_CLOCK}(?: \d{{4}}\b)?|1\d{{9}}\.\d+)"
    r"(?: #\d+)?\]?(?: [#*](?= ))?[ \t:|-]*"
)
_FIELD = r"(?:\[(?!Errno)[^\]]{0,80}\]|\{[\w./-]+:\d+\}|\(\w[\w:.#-]*\)|<[\d.]+>|\d+(?:#\d+:)?(?= )|\*\d+(?= ))"
_GAP = r"[ \t:|-]*+"
_CAPITALS = "|".join(sorted(map(str.upper, LEVELS), key=len, reverse=True))
_LEVEL = rf"(?:[\[<(] ?(?:\w+:)?(?P<a>(?i:{_CAPITALS})) {{0,6}}[\]>)]|(?P<b>{_CAPITALS})(?=[ \t:|\[\]]|$)\]?"
_AFTER_STAMP = pattern(
    rf"(?:{_FIELD}{_GAP}){{0,3}}?(?:[\w.@$/-]++(?::\d+)?{_GAP}(?:{_FIELD}{_GAP}){{0,2}}?)??"
    rf"{_LEVEL}|(?P<c>(?i:{_CAPITALS}))(?=[:\t]|  ))"
)
_WITHOUT_STAMP = pattern(rf"(?:\[[^\]]{{0,80}}\] ?){{0,3}}?{_LEVEL}|(?P<c>warn|info|crit|debug)(?=: ))")
_SOURCE = pattern(
    # Python's default format, `LEVEL:logger:message`
    r":[A-Za-z_][\w.]*:(?=\S)"
    # Rust's env_logger closes its bracket after the module.
    r"| +[a-z_][\w:]*+\] "
    rf"|{_GAP}(?:{_FIELD}{_GAP}){{0,4}}"
    r"(?:[\w.$:/-]++ ++[-:|] |[\w./-]++\t|[a-z_]++(?:::\w++)++: |[\w./-]+\.(?:go|py|rs|cc|java):\d+[:\]]?\s)?\s*"
)


class Prefixed(NamedTuple):
    level: Level
    is_stamped: bool
    message: str


def split_prefix(line: str) -> Prefixed:
    """The line must not begin with white space."""
    if stamp := _STAMP.match(line):
        if stamp["initial"]:
            return Prefixed(_INITIALS[stamp["initial"]], True, line[stamp.end() :])
        named = _AFTER_STAMP.match(line, stamp.end())
    else:
        named = _WITHOUT_STAMP.match(line)
    if not (last := named or stamp):
        return Prefixed(Level.NONE, False, line)
    end = last.end()
    if named and not stamp and (stamp := _STAMP.match(line, end + 1)):
        end = stamp.end()
    source = _SOURCE.match(line, end)
    level = LEVELS.get((named["a"] or named["b"] or named["c"]).lower(), Level.NONE) if named else Level.NONE
    return Prefixed(level, stamp is not None, line[source.end() if source else end :])
