"""The signs by which one line shows a fault, or shows that it is something else. They are of tools, not of projects.

Only a bounded part of each line is given here, so no pattern can take long.
"""

from listener.model.error_lines.patterns import pattern

_EXCEPTION = r"(?:[\w$]++(?:\.|::|\\))*+(?:[A-Z][\w$]*)?(?:Error|Exception|Exit|Interrupt|Fault|Timeout)"
_FILE = r"(?:[A-Z]:)?[^\s:()./]*+[./][^\s:()]++"

# The first that fits is the line's shape.
_SHAPES = {
    "frame": (
        r"at (?:\S+ ?\(|\S+:\d|async |new |\S+ \[as )|from \S+:\d+|File \".*\", line \d"
        r"|\.\.\. \d+ (?:more|common|lines)"
        r"|#\d+ +(?:0x|/|\{main\})|\d+: +(?:0x[0-9a-f]+ - |<?\w+::|rust_|__)"
        r"|\S+:\d+(?: \+0x[0-9a-f]+.*|:in [`'][^']*')$"
        r"|goroutine \d+ .*:$|created by \S+\.\S|[\w./*()\[\]-]+\((?:0x[0-9a-f]+|[{}, _.?])*+\)$|\[signal SIG"
        r"|Traceback \(most recent|(?:[Ss]tack ?(?:back)?trace|stack traceback|Call Stack):|# \S+:\d+:in |/\S+:\d+$"
        r"|During handling of the above|The above exception was|\(\w+[ \d.]*\) \S+:\d+: |\S+:\d+: \w+Error$"
    ),
    "warning": (
        rf"(?:{_FILE}[:(][\d:,)]+ ?|[\w.+-]+: |npm |\(node:\d+\) (?:\[\w+\] )?|PHP +)?"
        r"(?:\w*Warning|warning|WARN(?:ING)?|[Dd]eprecat\w+|DEPRECAT\w+|[Nn]ote|[Nn]otice|help|hint)\b"
    ),
    "passed": r"[✓✔√]|ok\b|PASS|--- (?:PASS|SKIP)|=== RUN|\[ +(?:OK|RUN|PASSED) +\]",
    "command": r"\$ |\+ [a-z./]|\+\++ ?[a-z]\w* |> \S+@\d",
    "cause": rf"(?:Caused by:|\[cause\]:) \S|---> {_EXCEPTION}",
    "panic": (
        r"panic: |fatal error: (?!.*No such file)|thread '.*' (?:\(\d+\) )?(?:panicked at|has overflowed)"
        r"|Exception in thread \"[^\"]*\" \S|Unhandled [Ee]xception[.:] \S|(?:PHP )?(?:Fatal|Parse) error: "
        r"|Uncaught \S|\S+:\d+:in [`'].*': .*\([A-Z][\w:]+\)$|what\(\): |\*\* \([\w.]+\) |FATAL ERROR: "
        r"|(?:=+\d+=+ ?ERROR: |SUMMARY: )?\w+Sanitizer: |Fatal Python error: "
    ),
    "exception": rf"(?:E +)?{_EXCEPTION}(?<!\bError)(?: \[\w+\])?(?::|$)",
    "diagnostic": (
        rf"{_FILE}(?::\d+(?::\d+)?:|[(:]\[?\d+[,:]\d+[)\]]:?(?: -)?) ?(?:fatal )?(?i:error)\b|error\[E\d+\]"
        rf"|{_FILE}:(?:\d+:\d+:?|\[\d+,\d+\]) +\S|\d+:\d+ +error "
        r"|CMake Error|! (?:LaTeX Error|Undefined control|Package \w+ Error)|e: \S+\.kt"
    ),
    "failed_test": (
        r"(?:--- )?FAIL(?:ED|URE)?:? +(?!Build|to )\S*[\w(]|not ok\b|[✗✖✕\u00d7✘●] \S|\[ +FAILED +\]|_{3,} \S.* _{3,}$"
        r"|---- \S+ stdout ----|# +Failed test|rspec \S+:\d+|(?:Failure|Error):$|Failure/Error:|Failure ->"
        r"|Failed +\S+ \["
    ),
    "numbered": r"\d{1,3}[.)] +\S",
    "assertion": (
        r"E {2,}\S|(?i:(?:expected|actual|got|want|received|but was|left|right)\b ?(?::|\S+ to ))|[Aa]ssert(?:ion)?\b"
        r"|Failed asserting|expect\(|Expected "
    ),
    "error": (
        r"(?:[\w./+-]+(?:\[\d+\])?: |npm |│ )?"
        r"(?:(?i:fatal error|error|fatal|abort)(?: ?\[\w+\]| [A-Z]+\d+)?(?: ?[:!]| in )"
        r"|ERR! |error |E: )|[\w-]+: Error |nginx: \[(?:emerg|alert)|curl: \(\d+\)"
    ),
    "located": rf"{_FILE}(?:: ?(?:line )?\d+[: ]| ?\([\d,]+\):) ?\S|\w*sh: (?:line )?\d+: ",
    "tally": (
        r"(?:\w+:? +){0,3}(?:\d+ \w+,? +){0,4}[1-9]\d* (?:tests? |specs? )?"
        r"(?:fail(?:ed|ing|ures?)|problems?|offenses?)\b"
        r"|(?:Tests(?: run)?: \d+|Failed!|FAILED \(|Ran \d+ tests)"
    ),
    "diff": r"diff --git|@@ -\d|(?:---|\+\+\+) \S|[+-](?![+-])",
    "pointer": r"[|\s]*[~^]+(?: .*)?$|\d* *\| |--> ",
}
_SHAPE = pattern("|".join(f"(?P<{name}>{source})" for name, source in _SHAPES.items()))
# Shapes that show further along a line. A search is slow, so each has a text that the line must hold.
_INNER_SHAPES = (
    ("ok", "passed", pattern(r"\.\.\. ?ok$")),
    (" OK", "passed", pattern(r" OK$")),
    (" PASSED", "passed", pattern(r" PASSED\b")),
    (" /", "access", pattern(r"(?:GET|POST|PUT|HEAD|PATCH|DELETE) /\S*(?: HTTP/[\d.]+\"?)? (?:-> )?[1-9]\d\d\b")),
    (": Assertion ", "panic", pattern(r" failed\.$")),
    ("undefined ", "diagnostic", pattern(r"undefined (?:reference to|symbol)")),
    ("multiple definition of", "diagnostic", pattern("")),
    (
        "FAIL",
        "failed_test",
        pattern(r"(?:\.\.\. ?|  )FAIL(?:ED)?$|(?:\*\*\*|<<<) FAIL|\[FAIL\]|(?: > .*|::\S+) FAILED"),
    ),
    ("ERROR", "failed_test", pattern(r"(?:\.\.\. ?|  )ERROR$|<<< ERROR!")),
    (" line ", "located", pattern(r" at \S+ line \d+[.,]")),
)
_FIRM_SHAPES = frozenset({"frame", "warning", "passed", "command", "cause", "panic", "exception"})

_KINDS_OF_WORD = {
    "error_word": "error errors err exception fatal panic crashed uncaught unhandled",
    "fail_word": "fail fails failed failure failures failing aborted aborting",
    "unable_word": "cannot can't couldn't unable refusing won't",
    "wrong_word": (
        "invalid missing unknown undefined unexpected illegal unsupported unrecognized unresolved unbound unmet "
        "mismatch malformed corrupt corrupted incorrect incompatible conflict bad wrong broken duplicate violates "
        "denied refused rejected forbidden unauthorized unreachable unavailable exceeded exhausted expired deadlock"
    ),
    "remark_word": "issue issues problem problems violation violations",
    "demand_word": "expected expecting must should required requires",
    "negation": "not no doesn't didn't isn't never",
    "system_word": "timed timeout memory segmentation already reset many read-only econnrefused enoent eaddrinuse",
    "retry_word": (
        "retry retrying attempt reconnecting ignored ignoring skipped skipping continuing falling fallback non-fatal"
    ),
    "success_word": "connected succeeded successfully success successful established ready listening ok",
    "recovered_word": "reconnected recovered re-established",
    "closing_word": (
        "cleanup clean-up cleaning cleaned teardown shutdown shutting shut stopping stopped closing closed close "
        "flush flushing flushed removing removed remove rm rmdir deleting deleted releasing released exiting exited "
        "draining drained bye goodbye terminating disconnected disconnecting deregistered deregistering unmounting "
        "umount kill rolling uploading uploaded"
    ),
}
_KIND_OF = {word.encode(): kind for kind, words in _KINDS_OF_WORD.items() for word in words.split()}
_KNOWN_WORDS = frozenset(_KIND_OF)
_FAULT_WORDS = frozenset({"error_word", "fail_word", "unable_word", "wrong_word"})
_MAY_BE_A_PHRASE = _FAULT_WORDS | {"negation", "demand_word", "system_word"}
# Dots, dashes and slashes stay, so that `error_pages/failed.html` has no word of a fault.
_PUNCTUATION = bytes.maketrans(b':,;()[]{}<>!?"=*`|', b" " * 18)

_SYSTEM_ERROR = pattern(
    r"no such (?:file|host|table|column|device|process)|(?:permission|access) denied|command not found|: not found"
    r"|connection (?:refused|reset|timed out)|no space left|out of memory|cannot allocate memory|already in use"
    r"|not permitted|read-only file|too many (?:open|conn|clients)|broken pipe|is unreachable|no route to host"
    r"|unbound variable|syntax error|deadline exceeded|quota exceeded|i/o timeout|econnrefused|enoent|eaddrinuse"
    r"|could not (?:resolve|connect)|: timed out|exec format error|input/output error|error while loading"
    r"|parameter not set|no rule to make"
)
_INABILITY = pattern(
    r"(?:could|can|did|does|do|was|is) not |not (?:found|set|a valid|defined|available|allowed|supported|installed)"
    r"|never |is required|must be (?:set|provided|specified)|timed out|doesn't |isn't |^no .* found|no such "
    r"|segmentation fault"
)
_NO_FAULT = pattern(
    r"\b(?:0|no|zero|without) (?:\w+ )?"
    r"(?:err|fail|missing|invalid|rejected|unknown|bad|duplicate|conflict|exception)\w*"
    r"|\b(?:err|fail|missing|invalid|rejected|unknown|exception)\w*\"? ?[:=] ?(?:0\b|none|null|<?nil|false|\[\])"
    r"|\b(?:on|if) (?:error|fail)\w*|\berror (?:rate|handl|report|log\b|page|track|budget|count)"
)

# The nouns "error" and "failure" are as often a subject as a complaint: "log level: error", "failure threshold".
_STATES_A_FAULT = pattern(
    r"\b(?:fail(?:s|ed|ing)|abort|fatal|panic|crashed|uncaught|unhandled)|^\W*(?:[\w-]+: )?error\b| failure\W*$"
    r"|(?:err|errors?|exception|failures?)(?:[:=] ?[^\s\d]|!| (?:occurred|while|when|during|from|in|on|at|\w+ing)\b)"
    r"|(?:with|an|got|[1-9]\d*) (?:error|exception|failure)s?\b(?! \d)"
)

# What a wrapper says after the program that it ran has failed, and the counts with which a run of tests ends.
_RELAYS = (
    r"g?make(?:\[\d+\])?: (?!.*(?:no rule|missing separator|no such file|not found|no targets))",
    r"\S+ recipe for target",
    r"npm (?:err!|error)(?:$| +(?:code|errno|syscall|path|command|lifecycle|workspace|location|argv|node|npm))",
    r"npm (?:err!|error) +(?:this is|a complete|failed at|make sure|if you|not with|tell the|you can|there is|or if)",
    r"npm (?:err!|error) +(?:please|darwin|linux|@?\S*@\S* |\S*logs?$)",
    r".*(?:exited|failed|finished|terminated|ended) with (?:non-?zero )?(?:(?:exit|error|return) )?"
    r"(?:(?:code|status):? ?)?(?![45]\d\d)\d",
    r".*(?:non-?zero (?:exit|code|status)|returned \d+ exit|didn't exit successfully)",
    r".*(?:could not compile|aborting due to|build stopped|rust_backtrace)",
    r"(?:.*(?:(?<!error)(?<!exception)[,:=|(.] ?|with |found |had |and ))?\d+ (?:\w+ )?"
    r"(?:failed|failures?|failing|errors?|problems?)(?:[,.;)]|$| in \d| generated| found| \()",
    r".*(?:failures|errors|failed)[:=] ?\d+(?:[,)]|$)",
    r"\S+: line \d+: +\d+ |.*core dumped\)",
    r"(?:error:? )?command failed|\S+ aborted!$|fail\s+\S+\s+[\d.]+s$",
    r"(?:job|task|step|stage|build|run|worker|process|script) \S+ (?:has )?failed\W*$",
    r"total time|node\.js v\d|-> \[help|https?://\S+$|to see the full|after correcting the",
)
_RELAY = pattern("|".join(_RELAYS))
_ADVICE = pattern(
    r"(?i)(?:^|(?<=[.,;(] )|\()(?:please )?"
    r"(?:see|check (?:\w+ ){0,2}logs?|for more (?:info|details)\w*|(?:to )?re-?run|run with)\b.*"
)
_EMPTY = (
    "a abort aborted aborting above after again an and app application at attempt attempts be been boot build by bye "
    "cannot caused child code command compilation completed container continue core crashed critical details did done "
    "down due dumped encountered ended err erro error errors exceeded exception execution exhausted exit exitcode "
    "exited exiting fail failed failing fails failure failures fatal fault finished fix for giving halted has have in "
    "is it its job keyboardinterrupt killed log logs main many max more ms non-zero not now npm occurred of on one or "
    "panic pipeline please previous process program quitting rc reason recoverable result retries returned run s "
    "script seconds see segmentation server service shutdown shutting sigabrt sigkill signal sigsegv sigterm so some "
    "something start startup status step stopped stopping summary systemexit task terminated test tests the there "
    "this to too tries uncaught unexpected unexpectedly unhandled unknown unrecoverable up was went were what will "
    "with worker wrong"
)
_EMPTY_WORDS = frozenset(_EMPTY.split())
_PROGRAM = pattern(r"^[a-z][a-z0-9_-]*(?: \(child\))?: ")
_LETTERS = pattern(r"[^\W\d_]+(?:-zero)?")
_HEADING = pattern(r".*(?:error|exception|fatal|caused by|went wrong|reason|description|\(message\)|panicked at \S+):$")


def signs_of(message: str) -> set[str]:
    """The shape of a line without its logger's prefix, and the kinds of word in it."""
    lower = message.lower()
    signs = _kinds_of_word(lower)
    if not signs.isdisjoint(_MAY_BE_A_PHRASE):
        if _SYSTEM_ERROR.search(lower):
            signs.add("system_error")
        elif not signs.isdisjoint(_FAULT_WORDS):
            rest, denials = _NO_FAULT.subn("", lower)
            if denials:
                signs -= _FAULT_WORDS - _kinds_of_word(rest)
        if _INABILITY.search(lower):
            signs.add("unable_word")
        if not signs.isdisjoint(("unable_word", "wrong_word")) or (
            not signs.isdisjoint(_FAULT_WORDS) and _STATES_A_FAULT.search(lower)
        ):
            signs.add("complaint")
    if shape := _shape_of(message):
        signs.add(shape)
    if lower.endswith(":") and _HEADING.match(lower):
        signs.add("heading")
    return signs


def _kinds_of_word(lower: str) -> set[str]:
    words = f"{lower} ".replace(". ", " ").replace("...", " ").encode(errors="replace").translate(_PUNCTUATION)
    return {_KIND_OF[word] for word in _KNOWN_WORDS.intersection(words.split())}


def _shape_of(message: str) -> str | None:
    shape = opening.lastgroup if (opening := _SHAPE.match(message)) else None
    if shape not in _FIRM_SHAPES:
        for text, inner_shape, rest in _INNER_SHAPES:
            if text in message and rest.search(message):
                return inner_shape
    return shape


def says_only_that_it_failed(message: str) -> bool:
    return _EMPTY_WORDS.issuperset(_LETTERS.findall(message.lower()))


def is_generic(message: str) -> bool:
    """Whether a line of a log says that something failed, and not why."""
    lower = message.lower()
    if says_only_that_it_failed(_ADVICE.sub("", _PROGRAM.sub("", message))):
        return True
    return _RELAY.match(lower) is not None and not _SYSTEM_ERROR.search(lower)
