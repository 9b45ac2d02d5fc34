"""Helm installs the chart into a real apiserver, and a listener works with the rights that it grants."""

import json
import os
import subprocess

import pytest
import yaml

from listener import __version__, settings
from tests.live.support import expect, following
from tools.lab.kubelet import Kubelet
from tools.lab.kubernetes import KubernetesLab
from tools.manifests import CHART, CONFIG, generated
from tools.programs import programs

MONITORING = "monitoring.coreos.com"


@pytest.fixture
def helm(tmp_path):
    def run(*arguments, values=None, status=0):
        (tmp_path / "values.json").write_text(json.dumps(values or {}))
        command = [programs("helm") / "helm", *arguments, CHART, "--values", tmp_path / "values.json"]
        done = subprocess.run(command, capture_output=True, text=True, env={"HOME": tmp_path, "PATH": os.defpath})
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    return run


def test_the_plain_manifests_are_those_of_the_chart():
    """`python -m tools.manifests` writes them."""
    assert [path.name for path, text in generated().items() if path.read_text() != text] == []
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == __version__


@pytest.mark.parametrize("values", [{"replicas": 3}, {"rights": {"log": False}}, {"namespaces": "shop"}])
def test_a_wrong_value_is_refused(helm, values):
    assert next(iter(values)) in helm("template", values=values, status=1)


def definition(kind):
    """Stands in for the Prometheus Operator's own, and takes any fields."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    names = {"kind": kind, "plural": f"{kind.lower()}s"}
    versions = [{"name": "v1", "served": True, "storage": True, "schema": schema}]
    spec = {"group": MONITORING, "scope": "Namespaced", "names": names, "versions": versions}
    metadata = {"name": f"{names['plural']}.{MONITORING}"}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": metadata,
        "spec": spec,
    }


async def test_a_listener_records_with_the_rights_and_the_config_of_a_release(helm, alloclog, tmp_path):
    async with KubernetesLab(tmp_path / "lab") as lab, Kubelet(lab, "node") as kubelet:
        for kind in ("ServiceMonitor", "PrometheusRule"):
            await lab.post("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition(kind))
        for name in ("watch", "shop", "other"):
            await lab.namespace(name)
        await lab.merge(
            "/api/v1/namespaces/watch", {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}
        )
        install = ("upgrade", "--install", "--kubeconfig", lab.kubeconfig, "--namespace", "watch", "recorder")
        values = {"replicas": 2, "existingSecret": "keys", "cluster": "prod", "namespaces": ["shop"]}
        values |= {"config": '[retention]\nhistory = "90d"', "rights": {"rollouts": False}}
        helm(*install, values=values | {"monitoring": {"serviceMonitor": True, "alertRules": True}})

        rules = await lab.get(f"/apis/{MONITORING}/v1/namespaces/watch/prometheusrules/recorder")
        assert rules["spec"] == yaml.safe_load((CONFIG / "prometheus-alerts.yaml").read_text())
        monitor = await lab.get(f"/apis/{MONITORING}/v1/namespaces/watch/servicemonitors/recorder")
        service = await lab.get("/api/v1/namespaces/watch/services/recorder")
        assert monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
        spec = (await lab.get("/apis/apps/v1/namespaces/watch/statefulsets/recorder"))["spec"]
        pod = {**spec["template"], "metadata": {"name": "recorder-0"}}
        pod["spec"]["volumes"].append({"name": "data", "persistentVolumeClaim": {"claimName": "data"}})
        await lab.post("/api/v1/namespaces/watch/pods?dryRun=All", pod)
        [container] = pod["spec"]["containers"]
        assert (spec["replicas"], {each["valueFrom"]["secretKeyRef"]["name"] for each in container["env"]}) == (
            2,
            {"keys"},
        )

        # The listener runs outside the cluster here, with its service account's token in a kubeconfig.
        token = await lab.post("/api/v1/namespaces/watch/serviceaccounts/recorder/token", {"spec": {}})
        kubeconfig = lab.write_kubeconfig(tmp_path / "kubeconfig", {"token": token["status"]["token"]})
        text = (await lab.get("/api/v1/namespaces/watch/configmaps/recorder"))["data"]["alloclog.toml"]
        text = text.replace("in_cluster = true", f'kubeconfig = "{kubeconfig}"').replace('listen = "0.0.0.0:9464"', "")
        (config := tmp_path / "alloclog.toml").write_text(text)
        assert settings.load(str(config)).retention.history == "90d"
        alloclog("check", "--config", str(config))
        alloclog.start("--config", str(config))
        await following(alloclog, "pods/shop")
        for namespace in ("other", "shop"):
            failing = await kubelet.create_pod("etl", namespace=namespace)
            await failing.start()
            failing.write("KeyError: 'region'\n")
            await failing.exit(1)
        await expect(
            alloclog, "SELECT cluster, namespace, error FROM failures", rows=[("prod", "shop", "KeyError: 'region'")]
        )

        async def may(verb, group, resource, namespace):
            asked = {"verb": verb, "group": group, "resource": resource, "namespace": namespace}
            review = {"spec": {"user": "system:serviceaccount:watch:recorder", "resourceAttributes": asked}}
            return (await lab.post("/apis/authorization.k8s.io/v1/subjectaccessreviews", review))["status"]["allowed"]

        assert await may("list", "", "pods", "shop")
        for refused in (
            ("", "pods", "other"),
            ("apps", "deployments", "shop"),
            ("", "configmaps", "shop"),
            ("", "secrets", "shop"),
        ):
            assert not await may("list", *refused)
