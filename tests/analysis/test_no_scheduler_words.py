"""The analysis knows no scheduler. A scheduler's words belong in its dialect."""

import re
from pathlib import Path

from listener import analysis
from listener.sources import SCHEDULERS, dialects

WORDS = re.compile(
    r"\b(pods?|kube\w*|k8s|nomad|mesos|backoffLimit|re(start|schedule)_policy|sysbatch|finalizers?|NoExecute)\b"
    r"|CronJob|ReplicaSet|StatefulSet|DaemonSet|persistentvolume|SuccessfulDelete|initializing",
    re.IGNORECASE,
)
# The timeline has a moment of its own by this name.
OWN = {"Started"}


def quoted_words(dialect):
    events = {*dialect.routine_events, *dialect.final_events, *dialect.probe_events, *dialect.stop_events}
    kinds = {dialect.placed_event, dialect.unplaced_event, dialect.bare_kind, *dialect.batch_kinds}
    fragments = {word for hints in dialect.hints.values() for words, _ in hints for word in words if " " in word}
    return (events | kinds | fragments | {*dialect.glosses}) - OWN - {None}


def test_no_word_of_a_scheduler_is_in_the_analysis():
    quoted = {word for name in SCHEDULERS for word in quoted_words(dialects().of(name, {}))}
    assert {"FailedScheduling", "Not Restarting", "TASK_RUNNING"} <= quoted
    found = [
        f"{path.name}: {line.strip()}"
        for path in Path(analysis.__file__).parent.rglob("*.py")
        for line in path.read_text().splitlines()
        if WORDS.search(line) or quoted.intersection(re.findall(r"""(?<=["'])[^"']+(?=["'])""", line))
    ]
    assert found == []
