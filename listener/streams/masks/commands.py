"""Finds the arguments of commands that messages quote, and the passwords in well-known programs' short flags."""

import re
from collections.abc import Iterator

from listener.streams.masks.words import Span, is_placeholder

_QUOTE = r'\\*+"'
_PROGRAM = r'[^\s"]{1,1024}+ '


class Wording:
    """How one program's message quotes a command. The command's first word stays readable."""

    def __init__(self, opening: str, closing: str, *, longest: int | None = None, may_be_cut: bool = False) -> None:
        """`may_be_cut` is for an opening so distinct that all the rest of a truncated message counts."""
        self._opening, self._closing = re.compile(opening), closing
        self._longest, self._may_be_cut = longest, may_be_cut
        self._repeated = None if longest or may_be_cut else re.split(r"[\[\\]", opening)[0]

    def __call__(self, text: str) -> Iterator[Span]:
        if not self._may_be_cut and self._closing not in text:
            return
        done = closing = 0
        while opening := self._opening.search(text, done):
            start = done = opening.end()
            if closing <= start and (closing := text.find(self._closing, start + 1)) < 0:
                if self._may_be_cut and start < len(text):
                    yield start, len(text) - text.endswith('"')
                return
            if self._longest and closing - start > self._longest:
                continue
            # In a log, the opening may belong to an earlier message, and a later line quotes a command of its own.
            if self._repeated and (line_end := text.rfind("\n", start, closing)) >= 0:  # noqa: SIM102
                if text.find(self._repeated, line_end, closing) >= 0:
                    done = line_end
                    continue
            quoted = text[start:closing]
            done = start + max(1, len(quoted.rstrip("\\") if self._closing[0] == '"' else quoted))
            yield start, done


FIRST_WORDINGS = [
    Wording(opening + _PROGRAM, closing, longest=8192)
    for opening, closing in (
        (rf"\bbinary {_QUOTE}", '" could not be found'),  # Nomad's executor.
        (r"\bfile (?!\S+ not found)", " not found under path"),  # Nomad's executor, in a chroot.
        (rf"\bexec: {_QUOTE}", '": '),  # Go's os/exec, and so runc, containerd and Docker.
        (r'": stat (?!\S+: no such)', ": no such file"),
        (rf"\bcommand {_QUOTE}", '" timed out'),  # A probe, in older kubelets and dockershim.
        (r"lifecycle hook \(\[", "]) for Container"),  # The kubelet.
    )
]
WORDINGS = [
    # The kubelet's CRI client, for a probe or a hook.
    Wording(rf"command timed out: {_QUOTE}{_PROGRAM}", '" timed out after', may_be_cut=True),
    Wording(rf"probe (?:failed|errored): command {_QUOTE}{_PROGRAM}", '" timed out', may_be_cut=True),
    Wording(r"failed - error: command '[^\s']{1,1024}+ ", "' exited with ", may_be_cut=True),
    Wording(r"command '[^\s']{1,1024}+ ", "' exited with "),
    Wording(rf"lifecycle hook \(\[{_PROGRAM}", "]) for Container", may_be_cut=True),
    # Nomad's executor, and its Docker driver.
    Wording(rf'--- args=\[{_QUOTE}[^"]{{1,1024}}+" {_QUOTE}', '"]: ', may_be_cut=True),
    Wording(rf"command contains extra white space: {_QUOTE} *+{_PROGRAM}", '"\n', may_be_cut=True),
    # runc, which until 1.1.8 also quoted a variable that it refused, and crun.
    Wording(rf"container process(?::| caused:?) (?:{_QUOTE})?exec: {_QUOTE}{_PROGRAM}", '": ', may_be_cut=True),
    Wording(r'invalid environment variable[^"\n]{0,64}+"[\w.-]{1,256}+=', '": '),
    Wording(r"executable file `[^\s`]{1,1024}+ ", "` not found"),
    # Mesos's Docker containerizer.
    Wording(r"Failed to run '\S{1,256}+ (?:-H \S{1,256}+ )?(?:run|exec) ", "': "),
]

# A command line, or the list of its words as Python, JSON or Go print it.
_GAP = r"""[\\"',]*+ ?[\\"']*+(?<=[ "'])"""
_SHORT_FLAGS = [
    (program, re.compile(rf"""{program}[^\n|;&]{{0,300}}?(?<=[ "']){flag}(?P<secret>{value})"""))
    for value in [r"""(?<=')[^'\n]++(?=')|(?<=")[^"\n]++(?=")|[^\s"'-][^\s"']*+"""]
    for program, flag in (
        *((name, r"""-p['"]?""") for name in ("mysql", "mariadb")),
        *((name, f"-a{_GAP}") for name in ("redis-cli", "valkey-cli")),
        *((name, f"-p{_GAP}") for name in ("sshpass", " login ", "mongo")),
        *((name, f"-P{_GAP}") for name in ("sqlcmd", "mosquitto_")),
        ("ldap", f"-w{_GAP}"),
        ("curl", rf"""(?:-u|-U|--user|--proxy-user){_GAP}(?:[^\s:"']{{0,128}}+:|(?=\*))"""),
    )
]
_ANY_SHORT_FLAG = re.compile(r"""[ "']-(?:[apPuUw]|-user|-proxy-user)""")


def short_flags(text: str) -> Iterator[Span]:
    if _ANY_SHORT_FLAG.search(text):
        for program, pattern in _SHORT_FLAGS:
            for match in pattern.finditer(text) if program in text else ():
                secret = match["secret"].rstrip("\\")
                if not is_placeholder(secret):
                    yield match.start("secret"), match.start("secret") + len(secret)
