"""`python -m tools.manifests` writes the plain manifests from the Helm chart, and gives it the alert rules."""

import re
import subprocess
from pathlib import Path

from tools.programs import CHECKOUT, programs

CONFIG = CHECKOUT / "config"
CHART = CONFIG / "helm" / "alloclog"
_GENERATED = "#\n# `python -m tools.manifests` generates this file from the chart in helm/alloclog.\n"
_RBAC = """\
# The least that alloclog needs in a Kubernetes cluster: kubectl apply -f config/kubernetes-rbac.yaml
#
# To record only some namespaces, name them in the config, and replace the bindings of `alloclog` and `alloclog-logs`
# with a RoleBinding in each. Nodes and devices belong to no namespace, and are then left out.
"""
_NAMESPACE = "apiVersion: v1\nkind: Namespace\nmetadata: {name: alloclog}\n---\n"
_CONFIG_MAPS = """\
# Optional: lets alloclog say which key of a ConfigMap changed before a failure. It stores the keys, and a fingerprint
# in place of each value. Apply it after kubernetes-rbac.yaml: kubectl apply -f config/kubernetes-rbac-configmaps.yaml
#
# If the config names namespaces, replace the binding with a RoleBinding in each that you want it for.
"""
_LISTENER = """\
# Records the cluster that it runs in. Set the image to where you pushed yours, then:
#
#   kubectl apply -f config/kubernetes-rbac.yaml -f config/kubernetes.yaml
#   kubectl -n alloclog exec alloclog-0 -- alloclog ls
#
# As it stands, the history is in a private PostgreSQL on the pod's volume. The Secret `alloclog`, if there is one, can
# hold ALLOCLOG_DATABASE_URL, ALLOCLOG_MASK_KEY, ALLOCLOG_WEB_TOKEN and ALLOCLOG_WEBHOOK_URL. With the first two, run
# two replicas, and an update leaves no gap.
"""


def generated() -> dict[Path, str]:
    return {
        CONFIG / "kubernetes-rbac.yaml": _RBAC + _GENERATED + _NAMESPACE + _rendered("rbac"),
        CONFIG / "kubernetes-rbac-configmaps.yaml": _CONFIG_MAPS + _GENERATED + _rendered("rbac-configmaps"),
        CONFIG / "kubernetes.yaml": _LISTENER + _GENERATED + _rendered("listener"),
        # A chart can read only files inside itself.
        CHART / "prometheus-alerts.yaml": (CONFIG / "prometheus-alerts.yaml").read_text(),
    }


def _rendered(template: str) -> str:
    command = [str(programs("helm") / "helm"), "template", "alloclog", str(CHART), "--namespace", "alloclog"]
    command += ["--set", "rights.configMaps=true", "--show-only", f"templates/{template}.yaml"]
    text = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    documents = re.split(r"(?m)^---\n# Source: .*\n", text)[1:]
    return "---\n".join(re.sub(r"(?m) +$", "", document).strip() + "\n" for document in documents)


if __name__ == "__main__":
    for path, content in generated().items():
        path.write_text(content)
