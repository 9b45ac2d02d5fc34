"""Incidents in words: the rows of their list, and what `why` says of one. Nothing is escaped yet."""

import shlex
from collections.abc import Iterable, Sequence
from datetime import UTC

from listener.analysis.incidents import Incident, IncidentReport, Recurrence, Related
from listener.analysis.postmortem.advice import suspect_step
from listener.analysis.postmortem.configuration import listed
from listener.analysis.postmortem.verdict import counted, suspect_objection
from listener.model.causes import Cause
from listener.wording.phrases import duration, log_lines, one_line, short_id, shortened, utc
from listener.wording.sheets import Section, Sheet

_SHOWN = 8
_WIDEST_ERROR = 120


def error_of(incident: Incident) -> str:
    """Its error line, or what is known without one."""
    lack = "logs withheld from this role" if incident.logs_withheld else "no error line"
    return incident.error or f"{lack} ({incident.cause})"


def related(others: Sequence[Related]) -> str:
    """For a line about one incident."""
    ids, common = listed([each.id for each in others]), listed([*{each.clue: None for each in others}])
    return f"{ids} began at about the same time, also with {common}"


def jobs_of(incident: Incident) -> str:
    return (incident.by_job[0].job or "") if incident.job_count == 1 else counted(incident.job_count, "job")


def reach(incident: Incident) -> str:
    nodes = incident.nodes[0] if len(incident.nodes) == 1 else counted(len(incident.nodes), "node")
    jobs = f" of {jobs_of(incident)}" if jobs_of(incident) else ""
    return counted(incident.failures, "failure") + jobs + (f" on {nodes}" if incident.nodes else "")


def objection(incident: Incident) -> str | None:
    return suspect_objection(incident.blame, incident.suspect_kind, incident.suspect_nodes)


def novelty(earlier: Recurrence) -> str:
    if not earlier.incidents:
        return "new: no record of it in 30 days"
    return f"seen before: {counted(earlier.incidents, 'incident')} in 30 days, the last until {utc(earlier.last_at)}"


def table(incidents: Sequence[Incident]) -> list[list[str]]:
    """With its headings. The dates are left out if all are the same, and so is the cluster."""
    days = {at.astimezone(UTC).date() for each in incidents for at in (each.first_at, each.last_at)}
    clock = "%H:%M" if len(days) == 1 else "%m-%d %H:%M"
    rows = [["CLUSTER", "ID", "SINCE", "LAST", "FAILURES", "JOBS", "ERROR", "SUSPECT"]]
    for each in incidents:
        first, last = (format(at.astimezone(UTC), clock) for at in (each.first_at, each.last_at))
        count, error = f"{each.failures}{' new' * each.is_new}", one_line(error_of(each))
        error = shortened(error, _WIDEST_ERROR)
        rows.append([each.cluster, each.id, first, last, count, jobs_of(each), error, each.suspect or ""])
    return rows if len({each.cluster for each in incidents}) > 1 else [row[1:] for row in rows]


def sheet(report: IncidentReport, everything: bool) -> Sheet:
    incident, example = report.incident, report.example
    subject = short_id(example.allocation_id) if example.allocation_id else example.job_instance_id or example.job
    command = shlex.join(["alloclog", "why", subject or "", "--cluster", incident.cluster])
    jobs = [("/".join(filter(None, (own.namespace, own.job))), own.failures) for own in incident.by_job]
    facts = [
        ("Error", incident.error or _without_error(report)),
        ("Suspect", incident.suspect or "none that the numbers bear out"),
        ("Related", related(report.related) if report.related else ""),
        ("When", f"{_period(report)}; {novelty(report.earlier)}"),
        ("Next", _next_step(report)),
        *(("Also", f"{own.job}: {one_line(own.error)}") for own in report.wordings),
        ("Jobs", _shares(jobs, everything, incident.job_count - len(jobs))),
        ("Nodes", _shares(((own.node, own.failures) for own in report.by_node), everything)),
        ("Example", command if subject else ""),
        ("Caveat", "the recording has a gap in that time, so failures may be missing" * report.has_gap),
    ]
    lines = [[line] for line in log_lines(example.excerpt or "")]
    others = [[each.id, utc(each.first_at), each.job or "", one_line(each.error)] for each in report.related]
    sections = [
        Section(f"Excerpt of the log of {example.job}", lines, verbatim=True),
        Section("Incidents that may have the same cause", others),
    ]
    verdict = f"{reach(incident)} ({incident.cause}, blame: {incident.blame})"
    return Sheet(
        heading="incident",
        address=f"{incident.id} in {incident.cluster}",
        summary="; ".join(filter(None, (verdict, objection(incident)))),
        tone="bad" if report.is_open else "doubtful",
        facts=[(label, text) for label, text in facts if text],
        sections=[section for section in sections if section.rows],
    )


def _without_error(report: IncidentReport) -> str:
    """Such failures are grouped by task and cause, so their messages and exit codes may differ."""
    which = "of one of these failures, " * (report.incident.failures > 1)
    lack = "the logs are withheld from this database role" if report.incident.logs_withheld else "none is known"
    return f"{lack}; {which}the scheduler says: {one_line(report.example.message or report.incident.cause)}"


def _period(report: IncidentReport) -> str:
    first, last = report.incident.first_at, report.incident.last_at
    if first == last:
        return utc(first)
    if report.is_open:
        return f"since {utc(first)}, last at {utc(last)}"
    return f"from {utc(first)}, for {duration(first, last)}"


def _next_step(report: IncidentReport) -> str:
    incident = report.incident
    if report.rolled_back_at:
        return f"it was rolled back at {utc(report.rolled_back_at)}; review that change before it is rolled out again"
    if step := suspect_step(incident.suspect_kind, incident.suspect_nodes):
        return step
    if report.example.excerpt and incident.error and incident.error != report.example.message:
        return "start from the error; the example has its run's whole log and what changed"
    node = f"node {incident.nodes[0]}" if len(incident.nodes) == 1 else "each of its nodes"
    step = Cause(incident.cause).row.advice.format(task=report.example.task or "the task", node=node)
    if incident.cause == "unschedulable" and (over_at := report.example.resolved_at):
        return f"its last wait ended at {utc(over_at)}; if it recurs, {step}"
    return step


def _shares(shares: Iterable[tuple[str, int]], everything: bool, unlisted: int = 0) -> str:
    words = [f"{name} ({count})" for name, count in shares if name]
    hidden = 0 if everything else len(words[_SHOWN:])
    return ", ".join(words[: len(words) - hidden]) + (f", and {more:,} more" if (more := hidden + unlisted) else "")
