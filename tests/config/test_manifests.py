"""The schedulers themselves judge the files that deploy alloclog on them."""

from pathlib import Path

import pytest
import yaml

from listener import settings
from tools.lab.kubernetes import ApiError, KubernetesLab
from tools.lab.nomad import NomadLab

CONFIG = Path(__file__).parents[2] / "config"
STRICT = "fieldValidation=Strict"


def manifests(name):
    return list(yaml.safe_load_all((CONFIG / name).read_text()))


def place(manifest):
    version, namespace = manifest["apiVersion"], manifest["metadata"].get("namespace")
    root = "/api/v1" if version == "v1" else f"/apis/{version}"
    return f"{root}{f'/namespaces/{namespace}' if namespace else ''}/{manifest['kind'].lower()}s"


async def test_the_apiserver_takes_the_manifests_and_the_pod_at_its_strictest(tmp_path):
    async with KubernetesLab(tmp_path) as lab:
        for manifest in manifests("kubernetes-rbac.yaml"):
            path = f"{place(manifest)}/{manifest['metadata']['name']}?fieldManager=test&force=true&{STRICT}"
            await lab.call("PATCH", path, manifest, "application/apply-patch+yaml")
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        await lab.merge("/api/v1/namespaces/alloclog", {"metadata": {"labels": labels}})
        taken = {
            manifest["kind"]: await lab.post(f"{place(manifest)}?dryRun=All&{STRICT}", manifest)
            for manifest in manifests("kubernetes.yaml")
        }

        # The apiserver checks a StatefulSet's pod only when the controller creates it.
        spec = taken["StatefulSet"]["spec"]
        pod = {**spec["template"], "metadata": {"name": "alloclog-0"}}
        for claim in (template["metadata"]["name"] for template in spec["volumeClaimTemplates"]):
            pod["spec"]["volumes"].append({"name": claim, "persistentVolumeClaim": {"claimName": claim}})
        pods = f"/api/v1/namespaces/alloclog/pods?dryRun=All&{STRICT}"
        await lab.post(pods, pod)
        assert taken["Service"]["spec"]["selector"] == spec["template"]["metadata"]["labels"]

        del pod["spec"]["securityContext"]
        with pytest.raises(ApiError, match="violates PodSecurity"):
            await lab.post(pods, pod)


def test_the_config_map_loads_and_listens_where_the_probes_ask(tmp_path):
    found = {manifest["kind"]: manifest for manifest in manifests("kubernetes.yaml")}
    (tmp_path / "alloclog.toml").write_text(found["ConfigMap"]["data"]["alloclog.toml"])
    [container] = found["StatefulSet"]["spec"]["template"]["spec"]["containers"]
    [port] = container["ports"]
    assert settings.load(str(tmp_path / "alloclog.toml")).listen == f"0.0.0.0:{port['containerPort']}"


async def test_nomad_takes_the_job_without_a_warning(tmp_path):
    variables = 'image = "alloclog"\naddress = "https://nomad.example.com:4646"\ncount = 2'
    async with NomadLab(tmp_path, client=False) as lab:
        text = (CONFIG / "alloclog.nomad.hcl").read_text()
        job = await lab.put("/v1/jobs/parse", {"JobHCL": text, "Variables": variables, "Canonicalize": True})
        verdict = await lab.put("/v1/validate/job", {"Job": job})
    assert (verdict["ValidationErrors"], verdict["Error"], verdict["Warnings"]) == (None, "", "")
    assert job["TaskGroups"][0]["Count"] == 2
