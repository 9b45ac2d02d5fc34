"""An edit of a ConfigMap breaks a pod. One listener has the optional rights, and one only the role of 0.2.0."""

import pytest
import yaml

from tests.live.rollouts import BAD, Workload
from tests.live.support import expect, following
from tests.live.test_rollouts import ROLLOUTS, STREAMS, line
from tests.support.waiting import until
from tools.programs import CHECKOUT

RBAC = "rbac.authorization.k8s.io"
OLD_ROLE = {"": ["pods", "pods/log", "events", "nodes"], "batch": ["jobs", "cronjobs"], "apps": ["replicasets"]}
USES = {
    "envFrom": [{"configMapRef": {"name": "settings"}}],
    "env": [{"name": "PASSWORD", "valueFrom": {"secretKeyRef": {"name": "login", "key": "password"}}}],
}
FAILURES = "SELECT DISTINCT job FROM failures WHERE namespace = $1 AND error LIKE 'ValueError%'"


@pytest.fixture
async def old_kubeconfig(kubernetes, name, tmp_path):
    user = await kubernetes.account()
    rules = [{"apiGroups": [g], "resources": r, "verbs": ["get", "list", "watch"]} for g, r in OLD_ROLE.items()]
    role = {"apiVersion": f"{RBAC}/v1", "kind": "ClusterRole", "metadata": {"name": name}}
    binding = {"roleRef": {"kind": "ClusterRole", "name": name}, "subjects": [{"kind": "User", "name": user}]}
    manifests = [role | {"rules": rules}, role | {"kind": "ClusterRoleBinding"} | binding]
    # The usual reader may see ConfigMaps meanwhile.
    manifests += yaml.safe_load_all((CHECKOUT / "config" / "kubernetes-rbac-configmaps.yaml").read_text())
    for manifest in manifests:
        await kubernetes.create(manifest)
    yield kubernetes.write_kubeconfig(tmp_path / "kubeconfig", {"token": kubernetes.tokens[user]})
    for manifest in manifests:
        await kubernetes.delete(f"/apis/{RBAC}/v1/{manifest['kind'].lower()}s/{manifest['metadata']['name']}")


async def test_with_and_without_the_rights(alloclog, shared_alloclog, kubernetes, kubelet, namespace, old_kubeconfig):
    entitled, old = alloclog, shared_alloclog
    entitled.start("--kubeconfig", kubernetes.reader_kubeconfig)
    old.start("--kubeconfig", old_kubeconfig)
    root, values = f"/api/v1/namespaces/{namespace}", {"WORKERS": "canary-4", "REGION": "canary-eu"}
    copy = {"kubectl.kubernetes.io/last-applied-configuration": str(values)}
    await kubernetes.post(f"{root}/configmaps", {"metadata": {"name": "settings", "annotations": copy}, "data": values})
    await following(entitled, "pods", "replicasets", "configmaps")
    await following(old, "pods", "events", "nodes", "jobs", "cronjobs", "replicasets")

    def crashes(pod):
        return values["WORKERS"] == "canary-many" or pod["spec"]["containers"][0]["image"] == BAD

    error = "ValueError: invalid literal for int()"
    async with (
        Workload(kubelet, "Deployment", "api", namespace, container=USES, crashes=crashes, error=error) as api,
        Workload(kubelet, "Deployment", "web", namespace) as web,
    ):
        await web.break_and_undo()
        values["WORKERS"] = "canary-many"
        await kubernetes.merge(f"{root}/configmaps/settings", {"data": values})
        pods = await kubernetes.get(f"{root}/pods?labelSelector=app%3Dapi")
        await kubernetes.delete(f"{root}/pods/{pods['items'][0]['metadata']['name']}")
        await until(lambda: api.crashed)
        for each in (entitled, old):
            await expect(each, FAILURES, namespace, rows=[("api",)])

    changes = "SELECT name, key, change FROM config_changes WHERE namespace = $1"
    await expect(entitled, changes, namespace, rows=[("settings", "WORKERS", "changed")])
    text = entitled("why", f"{namespace}/api").stdout
    assert line(text, "Changed").startswith("Changed  ConfigMap settings: WORKERS changed at ")
    assert line(text, "Next").startswith("Next     review the change to WORKERS in ConfigMap settings")
    assert "no difference" not in text
    suspects = "SELECT suspect_kind, suspect FROM incidents(NULL, NULL, ARRAY[$1]) WHERE error LIKE 'Value%'"
    [(kind, suspect)] = [row.values() for row in await entitled.rows(suspects, namespace)]
    assert (kind, suspect[:38]) == ("change", "ConfigMap settings: WORKERS changed at")
    assert "canary" not in entitled("export").stdout

    text = old("why", f"{namespace}/api").stdout
    assert line(text, "Reads") == "Reads    ConfigMap settings; Secret login (password)"
    assert line(text, "Changed").endswith("what ConfigMap settings, Secret login held is not recorded")
    assert "check whether ConfigMap settings, Secret login changed" in line(text, "Next")
    assert await old.rows(suspects, namespace) == [{"suspect_kind": None, "suspect": None}]
    rows = [("1", "succeeded", False, None, None), ("2", "cancelled", False, None, "1")]
    await expect(old, ROLLOUTS, "web", namespace, rows=[*rows, ("3", "succeeded", True, "1", "2")])
    assert await old.rows("SELECT * FROM gaps") == []
    old("status", "--check")
    checked = old("check", "--kubeconfig", old_kubeconfig).stdout
    assert [name for name in (*STREAMS, "configmaps") if f"grant list and watch on {name}" not in checked] == []
    await kubernetes.delete(root)
