import json

from listener.model.entries import Revision
from tests.sources.mesos.made_up import agent, framework, running, subscribed, updated
from tests.support.history import stamped


def pairs(**values):
    return [{"key": key, "value": value} for key, value in values.items()]


def test_no_secret_is_kept_and_what_is_harmless_stays():
    secret = {"type": "VALUE", "value": {"data": "hunter2"}}
    labels = {"labels": pairs(API_TOKEN="hunter2", team="search", url="https://u:hunter2@example.com/")}
    command = {
        "value": "check --password hunter2",
        "arguments": ["check", "--dsn=hunter2", "hunter2"],
        "environment": {"variables": [{"name": "A", "value": "hunter2"}, {"name": "B", "secret": secret}]},
        "uris": [{"value": "https://example.com/a?sig=hunter2"}],
    }
    options = pairs(env="A=hunter2", label="password=hunter2", entrypoint="run hunter2", ulimit="nofile=4096")
    options += pairs(**{"--env": "A=hunter2"})
    mount = {"volume_capability": {"mount": {"mount_flags": ["password=hunter2"]}}}
    container = {
        "docker": {"image": "nginx:1", "parameters": options},
        "mesos": {"image": {"docker": {"name": "a", "credential": {"secret": "hunter2"}, "config": secret}}},
        "volumes": [
            {"source": {"secret": secret}},
            {"source": {"csi_volume": {"static_provisioning": mount}}},
            {"source": {"docker_volume": {"driver_options": {"parameter": pairs(password="hunter2")}}}},
        ],
    }
    host, owner = agent(), framework()
    host["agent_info"]["attributes"] = [{"name": "token", "type": "TEXT", "text": {"value": "hunter2"}}]
    owner["framework_info"]["labels"] = labels
    task = running("t", labels=labels, container=container, health_check={"command": command})
    snapshot = subscribed(task, agents=[host], frameworks=[owner])
    snapshot["subscribed"]["get_state"]["get_executors"] = {"executors": [{"executor_info": {"command": command}}]}
    update = updated("t", "FAILED", 1, data="hunter2", labels=labels, message="no http://u:hunter2@example.com/")
    entries = stamped(
        "mesos", json.loads(json.dumps([snapshot, update, {"type": "TASK_ADDED", "task_added": {"task": command}}]))
    )
    assert [type(entry).__name__ for entry in entries] == ["Revision"] * 4 + ["Reject"]
    kept = [entry.payload.decode() if isinstance(entry, Revision) else entry.payload for entry in entries]
    assert "hunter2" not in "".join(kept)
    assert [
        word for word in ("search", "nginx:1", "nofile=4096", '"check [masked', "--dsn=[masked") if word not in kept[3]
    ] == []
    # An update masks its task again.
    before, after = map(json.loads, kept[2:4])
    assert {field for field in after if after[field] != before[field]} == {"state", "statuses"}
