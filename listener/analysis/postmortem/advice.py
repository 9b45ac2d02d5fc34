"""The next step that fits the cause and the evidence."""

from listener.analysis.postmortem import configuration, rollouts, workflows
from listener.analysis.postmortem.memory import limit_to_try
from listener.analysis.postmortem.report import Eviction, Postmortem
from listener.analysis.postmortem.subject import is_fault
from listener.analysis.postmortem.verdict import decisive_run, is_bare, is_events_only, latest_word, runs_again
from listener.model.causes import Cause
from listener.model.dialects import Dialect, Hints, Json, node_fault

# The words of registries and operating systems, which hold under any scheduler. A dialect's own hints come first.
_HINTS: Hints = {
    "image_pull": [
        (("pull access denied",), "check that the repository exists, and the node's credentials for it"),
        (("unauthorized", "authentication", "denied", "forbidden"), "check the credentials for the registry"),
        (("toomanyrequests", "rate limit"), "the registry limits pulls: sign in to it, or use a mirror"),
        (("no match for platform", "no matching manifest"), "build the image for the platform of {node}"),
        (("not found", "manifest unknown"), "check the image's name and tag, and that it was pushed"),
        (("dial tcp", "timeout", "no such host", "x509"), "check that {node} can reach the registry"),
    ],
    "setup_failed": [
        (("not found",), "create what the message says is missing, or correct its name in the spec"),
        (("hook",), "mend the hook that the message names"),
        (("volume",), "check the volume that the message names, and its driver on {node}"),
    ],
    "start_failed": [
        (("mount",), "check the mount that the message names, and that its source exists on {node}"),
        (("exec format",), "build the program for the CPU of {node}"),
        (("permission denied",), "check that the command of {task} is executable by its user"),
        (("not found", "no such file", "not be found"), "correct the command of {task}, or install what it names"),
    ],
}
_BY_EXIT_CODE = {
    0: "find why {task} returns; work that is meant to finish belongs in a batch job",
    126: "check that the command of {task} is executable",
    127: "check the command of {task}, and that what it calls is installed",
    132: "check that the program was built for the CPU of {node}",
    134: "find what {task} aborted on, in its log or a core dump",
    137: "find what killed {task}: the kernel log of {node} shows whether it was for memory",
    139: "debug the crash of {task}, from a core dump if {node} kept one",
    143: "find what on {node} told {task} to stop",
}


def next_step(report: Postmortem, dialect: Dialect, spec: Json) -> str:
    cause = report.cause if is_fault(report.cause) or report.failure is None else report.failure.cause
    if is_events_only(report):
        return "start from its events, below; if it has an owner, ask why of that"
    if workflows.is_untold(report):
        return "look up the result in the tool that ran it"
    if cause is None and report.eviction:
        return _untaint(report.eviction, dialect)
    if report.concern and not is_fault(cause):
        return report.concern.next_step
    if report.shortfalls:
        return f"request less {' and '.join(found.name for found in report.shortfalls)}, or add a larger node"
    if cause is None and latest_word(report, dialect):
        return "if it stays so, start from the scheduler's latest word on it, above"
    if cause is None and report.state == "pending" and report.message:
        return "if it stays so, start from what holds it, above"
    if cause is None and report.rollout and report.rollout.newest.state == "failed":
        return f"find why version {report.rollout.newest.version} did not become healthy, or roll back"
    if cause is None:
        return "if it stays so, ask the scheduler what it waits for" if report.state == "pending" else "nothing to do"
    step = _step(report, dialect, spec, cause)
    blame = report.failure.blame if report.failure else report.blame
    if lead := _lead(report, dialect, blame):
        step = f"{lead}; {step}"
    if report.concern:
        return f"{report.concern.next_step}; for the earlier failure, {step}"
    if within_rollout := rollouts.next_step(report, dialect, step):
        return within_rollout
    if report.overcome and runs_again(report) and blame != "platform":
        # A crash loop runs again after each crash, too.
        return f"it runs again for now, but {step}"
    if report.overcome:
        return f"nothing urgent; if it recurs, {step}"
    if blame == "platform" and is_bare(report, dialect) and report.state != "pending":
        return f"{step}; then create the {dialect.noun} again"
    return step


def _step(report: Postmortem, dialect: Dialect, spec: Json, cause: str) -> str:
    if cause == "device_taint" and report.eviction:
        return _untaint(report.eviction, dialect)
    failure, run = report.failure, decisive_run(report)
    message = ((failure.message if failure else report.message) or "").lower()
    hints = [*dialect.hints.get(cause, []), *_HINTS.get(cause, [])]
    step = next((step for words, step in hints if any(word in message for word in words)), None)
    if cause == "node_fault" and (part := node_fault(message)):
        step = part.step
    if cause in ("exit_code", "signal"):
        code = (128 + run.signal if run.signal else run.exit_code) if run else report.exit_code
        step = _BY_EXIT_CODE.get(code) if code is not None else None
        if code in (137, 143) and run and dialect.has_killing_probe(spec, run.task):
            step = "find what killed {task}: check its probes first, then the kernel log of {node}"
        elif step is None and report.error and report.excerpt and (report.logs.tells_an_error or not report.logs.tails):
            step = "start from the error above, which {task} logged"
        elif step is None and report.logs.last_line:
            step = "start from the last lines that {task} wrote, below"
        elif step is None and message and not message.startswith("exit"):
            step = "start from the message that {task} left"
        elif step is None and run and any(tail.run_id == run.id for tail in report.logs.tails):
            step = f"look up what makes {{task}} exit {code} in its code; its captured log is empty"
        step = step or f"look up what makes {{task}} exit {code}, in its own logs or code"
    if step is None and report.allocation and report.allocation.step:
        step = dialect.step_advice.get((report.allocation.job_kind, report.allocation.step, cause))
    step = step or dialect.advice.get(cause) or Cause(cause).row.advice
    node = report.allocation.node if report.allocation else None
    step = step.format(task=(failure.task if failure else None) or "the task", node=node or "the node")
    return step + limit_to_try(report.memory) if cause == "oom_killed" else step


def _untaint(taint: Eviction, dialect: Dialect) -> str:
    step = f"check {taint.device}{f' on {taint.node}' if taint.node else ''}, and why {taint.driver} tainted it"
    if taint.rule:
        step = f"check whether the rule {taint.rule} was meant to evict it"
    return "; ".join(filter(None, (step, dialect.lost_toleration_advice if taint.reason == "dropped" else None)))


def suspect_step(kind: str | None, nodes: list[str]) -> str | None:
    match kind:
        case "node":
            return f"check {', '.join(nodes)} first, since the same jobs do well elsewhere"
        case "change":
            return "review that change first, and undo it if in doubt"
        case "shared":
            return "check what these jobs share first, such as a service that the error names"
    return None


def _lead(report: Postmortem, dialect: Dialect, blame: str | None) -> str | None:
    """A likelier place to start than the cause alone suggests. The incident's suspect comes before any hint."""
    changes, record, kind = report.changes, report.record, report.suspect_kind
    suspected = suspect_step(kind, report.incident.suspect_nodes) if report.incident else None
    if blame not in ("workload", "setup"):
        return suspected if kind != "node" else None  # The advice for such a cause names the node anyway.
    if kind in ("node", "shared"):
        return suspected
    if report.node and report.node.jobs_failing_only_here and not kind:
        return f"check {report.node.name} first: {', '.join(report.node.jobs_failing_only_here[:3])} fail only there"
    edit = configuration.edit_to_review(report)
    if changes and changes.relation != "succeeded_after":
        paths = [found.path for found in changes.differences or [] if found.change != "incomparable"]
        paths = [path for path in paths if not any(setting in path for setting in dialect.retry_settings)]
        if edited := [path for path in paths if path not in changes.inputs]:
            return f"{f'{edit}, and' if edit else 'review'} the change to {configuration.listed(edited, 2)}"
    if edit:
        return edit
    if suspected:
        return suspected
    here, elsewhere = record.on_this_node, record.on_other_nodes
    if report.node and here.failed > 1 and not here.succeeded and elsewhere.succeeded > 1 and not elsewhere.failed:
        return f"check {report.node.name}, the only node where this job fails"
    if report.node and not report.node.others_succeeded and len(report.node.jobs_alike) > 2:
        return f"other jobs failed alike on {report.node.name} then, so check what they share"
    if changes and changes.inputs:
        return f"check whether its input is at fault, such as {configuration.listed(changes.inputs, 2)}"
    return configuration.edit_to_look_for(report)
