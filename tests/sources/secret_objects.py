"""Objects of each scheduler that hold every form of secret, and what release 0.2.0 stored for them.

To renew the sample, run this module with that release's Python from its checkout, with this checkout's tests first on
the path. It imports only what that release has too.
"""

import json
import sys
from pathlib import Path

import zstandard

from listener.sources import SCHEDULERS
from listener.streams.masks import Masker, MaskSettings
from tests.streams.masks.canaries import FORMS, URLS, noise

SAMPLE = Path(__file__).with_name("stored-by-0.2.0.json.zst")
KEEPS = {"nothing": (), "all": ("*",)}
SECRET = noise(24)
COMMANDS = [
    'Readiness probe failed: command timed out: "redis-cli -x §" timed out after 1s',
    "Exec lifecycle hook ([sh §]) for Container \"m\" failed - error: command 'sh §' exited with 1: ",
    'failed to start command path="/bin/db" --- args=["/bin/db" "http://a/b?c=d" "§"]: permission denied',
    "GET http://app:§@db/x?mysqlpwd=§ failed with token=§",
]


def texts():
    # The shapes are left out of the sample, where a scanner would take them for real.
    return [form.replace("§", SECRET) for form in (*FORMS, *URLS[1:], *COMMANDS)]


def objects(texts):
    named = {f"note-{number}": text for number, text in enumerate(texts)} | {"MYSQLPWD": SECRET, "team": "shop"}
    variables = named | {"DB_PASSWORD": SECRET, "MODE": "reader"}
    arguments = ["--level=2", "--token", SECRET, "-a", SECRET]
    task = {"Name": "main", "Env": variables, "Config": {"args": arguments}, "Services": [{"Tags": texts}]}
    events = [{"Type": "Driver Failure", "DisplayMessage": text} for text in texts]
    container = {"name": "main", "args": arguments, "env": [{"name": k, "value": v} for k, v in variables.items()]}
    copy = {"kubectl.kubernetes.io/last-applied-configuration": json.dumps({"args": [SECRET]})}
    pod = {
        "kind": "Pod",
        "metadata": {"uid": "p", "annotations": named | copy},
        "spec": {"containers": [container], "volumes": [{"csi": {"volumeAttributes": named}}]},
        "status": {"containerStatuses": [{"state": {"terminated": {"message": text}}} for text in texts]},
    }
    mesos = {"task_id": {"value": "t"}, "framework_id": {"value": "f"}, "state": "TASK_FAILED"}
    mesos["labels"] = {"labels": [{"key": key, "value": value} for key, value in named.items()]}
    mesos["statuses"] = [{"state": "TASK_FAILED", "message": text} for text in texts]
    return {
        "nomad": [
            {"ID": "j", "Meta": named, "TaskGroups": [{"Tasks": [task]}]},
            {"ID": "a", "JobID": "j", "TaskGroup": "g", "TaskStates": {"main": {"Events": events}}},
        ],
        "kubernetes": [pod, *({"kind": "Event", "metadata": {"uid": "e"}, "message": text} for text in texts)],
        "mesos": [{"type": "TASK_ADDED", "task_added": {"task": mesos}}],
    }


def masker(keep):
    return Masker(b"key", MaskSettings(keep=KEEPS[keep]))


def revisions(scheduler, keep, texts):
    intake = SCHEDULERS[scheduler].intake(masker(keep), live=False)
    return [entry for item in json.loads(json.dumps(objects(texts)[scheduler])) for entry in intake.saved(item)]


if __name__ == "__main__":
    stored = {
        f"{name}/{keep}": [revision.payload.decode() for revision in revisions(name, keep, texts())]
        for name in SCHEDULERS
        for keep in KEEPS
    }
    SAMPLE.write_bytes(zstandard.compress(json.dumps(stored).encode(), 19))
    print(f"wrote {SAMPLE}", file=sys.stderr)
