"""What the webhook is sent: JSON whose `text` Slack shows, and whose other fields programs read."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from listener.analysis.incidents import Incident
from listener.analysis.overdue import Overdue
from listener.store.outbox import Verdict
from listener.wording.incidents import reach

_LINES = 10
MOST_SHOWN = 20
_NAME_CHARS = 120
_MESSAGE_CHARS = 300
_CONTROLS = re.compile("[\\s\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]+")
# Receivers make links of bare addresses and mentions of @names, unless a space of no width breaks them up.
_ACTIVE = re.compile(r"[@#](?=\w)|:(?=\S\D)|\.(?=[^\W\d]{2})|(?<=\d)\.(?=\d+\.\d)|\](?=\()")
_ESCAPES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "`": "'"})


class News(NamedTuple):
    """What is known of one signature in a message."""

    incident: Incident
    error: str | None
    excerpt: str | None
    labels: Mapping[str, Any]
    url: str | None


def by_signature(verdicts: Sequence[Verdict]) -> list[list[Verdict]]:
    """The largest group first."""
    return _grouped(verdicts, lambda verdict: verdict.signature)


def _grouped(verdicts: Sequence[Verdict], key: Callable[[Verdict], object]) -> list[list[Verdict]]:
    groups: dict[object, list[Verdict]] = {}
    for verdict in verdicts:
        groups.setdefault(key(verdict), []).append(verdict)
    return sorted(groups.values(), key=len, reverse=True)


def compose(cluster: str, verdicts: Sequence[Verdict], news: Mapping[str, News], dropped: int) -> bytes:
    """One message for all these failures, which are in the order in which they were stored."""
    # An incident that this message opens leads, however many repeats of older ones come with it.
    alike = sorted(by_signature(verdicts), key=lambda group: not _opens(group, news.get(group[0].signature)))
    lines = [_sentence(cluster, group, news.get(group[0].signature)) for group in alike[:_LINES]]
    if len(alike) > 1:
        causes = Counter(verdict.cause for verdict in verdicts).most_common()
        lines.insert(0, f"{len(verdicts)} failures in {_inert(cluster)}: {', '.join(f'{n} {c}' for c, n in causes)}")
    if len(alike) > _LINES:
        lines.append(f"… and {sum(map(len, alike[_LINES:]))} more")
    if dropped:
        lines.append(f"{dropped} older failures were given up unsent; `alloclog report failures-by-job` counts them")
    shown = [
        group[0]._asdict() | {"message": _cut(group[0].message, _MESSAGE_CHARS * 3), "count": len(group)}
        for group in _grouped(verdicts, lambda verdict: (verdict.namespace, verdict.job, verdict.cause))[:MOST_SHOWN]
    ]
    return _message(
        cluster,
        lines,
        count=len(verdicts),
        failure_ids=[verdict.id for verdict in verdicts],
        failures=shown,
        dropped=dropped,
        incidents=[_incident(group, news[group[0].signature]) for group in alike if group[0].signature in news],
    )


def compose_overdue(cluster: str, overdue: Sequence[Overdue], most: int) -> bytes:
    """One message for all this work, with an entry for each of the first `most` jobs and kinds."""
    groups: dict[object, list[Overdue]] = {}
    for each in overdue:
        groups.setdefault((each.kind, each.namespace, each.job), []).append(each)
    shown = list(groups.values())[:most]
    lines = [_overdue_sentence(cluster, group) for group in shown[:_LINES]]
    if hidden := len(overdue) - sum(map(len, shown[:_LINES])):
        lines.append(f"… and {hidden} more; `alloclog report overdue` lists them")
    entries = [
        msgspec.structs.asdict(first) | {"detail": _cut(first.detail, _MESSAGE_CHARS * 3), "count": 1 + len(others)}
        for first, *others in shown
    ]
    return _message(cluster, lines, overdue_count=len(overdue), overdue=entries)


def _overdue_sentence(cluster: str, group: Sequence[Overdue]) -> str:
    first = group[0]
    name = "/".join(_inert(part) for part in (cluster, first.namespace, first.job or first.allocation_id) if part)
    what = "is overdue" if len(group) == 1 else f"has {len(group)} overdue allocations, the first"
    place = f" on {_inert(first.node)}" if first.node else ""
    return f"{name} {what}{place} ({first.kind}): {_inert(first.detail, _MESSAGE_CHARS)}"


def _message(cluster: str, lines: Sequence[str], **fields: object) -> bytes:
    """Every message has every field, so that a program which knows only some of them can read all."""
    empty = {
        "text": "\n".join(lines),
        "mrkdwn": False,
        "unfurl_links": False,
        "unfurl_media": False,
        "version": 1,
        "cluster": cluster,
        "count": 0,
        "failure_ids": [],
        "failures": [],
        "dropped": 0,
        "incidents": [],
        "overdue_count": 0,
        "overdue": [],
    }
    return msgspec.json.encode(empty | fields)


def _opens(group: Sequence[Verdict], news: News | None) -> bool:
    return news is None or any(verdict.at == news.incident.first_at for verdict in group)


def _incident(group: Sequence[Verdict], news: News) -> dict[str, object]:
    incident = news.incident
    labels = {name: _cut(str(value), _NAME_CHARS) for name, value in sorted(news.labels.items())[:MOST_SHOWN]}
    fields = msgspec.structs.asdict(incident) | {"error": news.error, "excerpt": news.excerpt, "labels": labels}
    fields |= {"jobs": incident.jobs[:MOST_SHOWN], "nodes": incident.nodes[:MOST_SHOWN]}
    fields |= {"node_count": len(incident.nodes), "url": news.url}
    del fields["cluster"], fields["by_job"]
    return fields | {"count": len(group), "is_first_message": _opens(group, news)}


def _sentence(cluster: str, group: Sequence[Verdict], news: News | None) -> str:
    first = group[0]
    jobs = list(dict.fromkeys(verdict.job or verdict.allocation_id or "" for verdict in group))
    if len(jobs) > 1:
        more = f" and {len(jobs) - 3} more" if len(jobs) > 3 else ""
        name = f"{len(jobs)} jobs in {_inert(cluster)} ({', '.join(map(_inert, jobs[:3]))}{more})"
    else:
        name = "/".join(_inert(part) for part in (cluster, first.namespace, jobs[0]) if part)
    what = "a failure" if len(group) == 1 else f"{len(group)} failures, the first"
    place = f" of task {_inert(first.task)}" if first.task else ""
    place += f" on {_inert(first.node)}" if first.node else ""
    error = (news.error if news else None) or first.message
    told = re.match(rf"(?i)exit(ed with)? code:? {first.exit_code}\b", error or "")
    code = f", exit code {first.exit_code}" if first.exit_code and not told else ""
    evidence = f": {_inert(error, _MESSAGE_CHARS)}" if error else ""
    sentence = f"{name} had {what}{place} ({first.cause}{code}, blame: {first.blame}){evidence}"
    return f"{sentence}\n    {_context(group, news)}" if news else sentence


def _context(group: Sequence[Verdict], news: News) -> str:
    incident = news.incident
    kind = "Ongoing" if not _opens(group, news) else "New" if incident.is_new else "Recurring"
    parts = [f"{kind} incident {incident.id}: {_inert(reach(incident), _MESSAGE_CHARS)}"]
    parts += [f"Suspect: {_inert(incident.suspect, _MESSAGE_CHARS)}"] if incident.suspect else []
    return ". ".join(parts) + (f". {news.url.translate(_ESCAPES)}" if news.url else "")


def _cut(text: str | None, length: int) -> str | None:
    return text if text is None or len(text) <= length else text[: length - 1] + "…"


def _inert(text: str, length: int = _NAME_CHARS) -> str:
    """A cluster's text, on one line, unable to mention anyone or to become a link."""
    line = _cut(_CONTROLS.sub(" ", text).strip(), length) or ""
    return _ACTIVE.sub("\\g<0>\u200b", line).translate(_ESCAPES)
