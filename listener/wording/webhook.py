"""What the webhook is sent: JSON whose `text` Slack shows, and whose other fields programs read."""

import re
from collections import Counter
from collections.abc import Sequence

import msgspec

from listener.store.outbox import Verdict

_LINES = 10
_VERDICTS = 20
_NAME_CHARS = 120
_MESSAGE_CHARS = 300
_CONTROLS = re.compile("[\\s\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]+")
# Receivers make links of bare addresses and mentions of @names, unless a space of no width breaks them up.
_ACTIVE = re.compile(r"[@#](?=\w)|:(?=\S\D)|\.(?=[^\W\d]{2})|(?<=\d)\.(?=\d+\.\d)|\](?=\()")
_ESCAPES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "`": "'"})


def compose(cluster: str, verdicts: Sequence[Verdict], dropped: int) -> bytes:
    """One message for all these failures, which are in the order in which they were stored."""
    topics: dict[tuple[str | None, ...], list[Verdict]] = {}
    for verdict in verdicts:
        topics.setdefault((verdict.namespace, verdict.job, verdict.cause), []).append(verdict)
    groups = sorted(topics.values(), key=len, reverse=True)
    lines = [_sentence(cluster, group) for group in groups[:_LINES]]
    if len(groups) > 1:
        causes = Counter(verdict.cause for verdict in verdicts).most_common()
        lines.insert(0, f"{len(verdicts)} failures in {_inert(cluster)}: {', '.join(f'{n} {c}' for c, n in causes)}")
    if len(groups) > _LINES:
        lines.append(f"… and {sum(map(len, groups[_LINES:]))} more")
    if dropped:
        lines.append(f"{dropped} older failures were given up unsent; `alloclog report failures-by-job` counts them")
    shown = [
        group[0]._asdict() | {"message": _cut(group[0].message, _MESSAGE_CHARS * 3), "count": len(group)}
        for group in groups[:_VERDICTS]
    ]
    message = {
        "text": "\n".join(lines),
        "mrkdwn": False,
        "unfurl_links": False,
        "unfurl_media": False,
        "version": 1,
        "cluster": cluster,
        "count": len(verdicts),
        "failure_ids": [verdict.id for verdict in verdicts],
        "failures": shown,
        "dropped": dropped,
    }
    return msgspec.json.encode(message)


def _sentence(cluster: str, group: Sequence[Verdict]) -> str:
    first = group[0]
    name = "/".join(_inert(part) for part in (cluster, first.namespace, first.job or first.allocation_id) if part)
    what = "a failure" if len(group) == 1 else f"{len(group)} failures, the first"
    place = (f" of task {_inert(first.task)}" if first.task else "") + (
        f" on {_inert(first.node)}" if first.node else ""
    )
    told = re.match(rf"(?i)exit(ed with)? code:? {first.exit_code}\b", first.message or "")
    code = f", exit code {first.exit_code}" if first.exit_code and not told else ""
    evidence = f": {_inert(first.message, _MESSAGE_CHARS)}" if first.message else ""
    return f"{name} had {what}{place} ({first.cause}{code}, blame: {first.blame}){evidence}"


def _cut(text: str | None, length: int) -> str | None:
    return text if text is None or len(text) <= length else text[: length - 1] + "…"


def _inert(text: str, length: int = _NAME_CHARS) -> str:
    """A cluster's text, on one line, unable to mention anyone or to become a link."""
    line = _cut(_CONTROLS.sub(" ", text).strip(), length) or ""
    return _ACTIVE.sub("\\g<0>\u200b", line).translate(_ESCAPES)
