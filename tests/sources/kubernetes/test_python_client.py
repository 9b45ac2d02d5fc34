"""Objects that the Python client's to_dict() wrote, with its keys in snake_case."""

import json

import pytest

from tests.support.history import stamped


def pod(**fields):
    ended = {"exit_code": 3, "started_at": "2026-11-03 10:00:05+00:00", "finished_at": "2026-11-03 10:05:00+00:00"}
    container = {
        "name": "main",
        "env": [{"name": "PASSWORD", "value": "canary-1", "value_from": None}],
        "liveness_probe": {"_exec": {"command": ["check", "--password", "canary-2"]}},
        "readiness_probe": {"http_get": {"http_headers": [{"name": "Authorization", "value": "canary-3"}]}},
    }
    status = {"name": "main", "container_id": "containerd://c0", "restart_count": 0}
    return {
        "metadata": {
            "name": "learn",
            "uid": "u1",
            "creation_timestamp": "2026-11-03 10:00:00+00:00",
            "deletion_timestamp": None,
            "labels": {"run_id": "a_b"},
        },
        "spec": {"node_name": "one", "restart_policy": "Never", "containers": [container]},
        "status": {
            "phase": "Failed",
            "pod_i_ps": [{"ip": "10.0.0.7"}],
            "container_statuses": [status | {"state": {"running": None, "terminated": ended}}],
        },
    } | fields


@pytest.mark.parametrize(
    "document",
    [pod(api_version="v1", kind="Pod"), pod(api_version=None, kind=None), {"type": "ADDED", "object": pod()}],
    ids=["read", "listed", "watched"],
)
async def test_a_pod_reads_as_the_api_gave_it(history, document):
    await history.add("kubernetes", document)
    query = """SELECT cause, exit_code, node, labels, host(addresses[1]), (finished_at - queued_at)::text
        FROM allocations"""
    assert await history.one(query) == ("exit_code", 3, "one", {"run_id": "a_b"}, "10.0.0.7", "00:05:00")


def test_its_secrets_are_masked():
    [revision] = stamped("kubernetes", [pod()])
    assert b"canary" not in revision.payload


def test_an_object_in_the_apis_own_form_keeps_its_keys():
    own = {"kind": "Pod", "metadata": {"uid": "u1"}, "spec": {"containers": [], "odd_key": 1}}
    [revision] = stamped("kubernetes", [own])
    assert json.loads(revision.payload)["spec"]["odd_key"] == 1
