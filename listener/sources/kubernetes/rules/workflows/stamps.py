"""What workflow tools write into a pod for its own run, and so differs from one run to the next anyway."""

import re
from typing import Any

import msgspec

from listener.model.dialects import Json
from listener.sources.kubernetes.rules import payloads
from listener.sources.kubernetes.rules.workflows.matching import part_of

_KEYS = re.compile(
    r"(workflows\.argoproj\.io|(pipeline\.)?tekton\.dev|sparkoperator\.k8s\.io|jobset\.sigs\.k8s\.io|ray\.io"
    r"|training\.kubeflow\.org|job\.runner\.gitlab\.com|manager\.runner\.gitlab\.com)/.*"
    r"|spark-(app-selector|app-name|exec-id)|run_id|try_number|map_index|execution_date|airflow-worker|already_checked|pod"
)
_VARIABLES = re.compile(
    r"ARGO_(?!TEMPLATE).*|SPARK_(APPLICATION_ID|DRIVER_URL|EXECUTOR_ID|EXECUTOR_POD_NAME|LOCAL_DIRS)"
    r"|(PET_)?(MASTER_ADDR|RANK|NODE_RANK)|TF_CONFIG|(FQ_)?RAY_(IP|ADDRESS|DASHBOARD_ADDRESS|JOB_SUBMISSION_ID)"
    r"|CI_.*|ACTIONS_RUNNER_INPUT_JITCONFIG"
)
# Spark makes a ConfigMap and a scratch directory for each application, and Tekton a claim for each run.
_MADE_UP = re.compile(r"(?<=spark-)(drv-|exec-)?[0-9a-f][0-9a-f-]{15,35}|(?<=pvc-)[0-9a-f]{10}\b|(?<=^ws-)[0-9a-z]{5}$")


def unstamped(spec: Json, metadata: Json) -> Json:
    """A spec in the dialect's form. That of any other pod stays as it is."""
    try:
        part = part_of(msgspec.convert(metadata, payloads.Metadata), ())
    except msgspec.ValidationError:
        return spec
    if part is None:
        return spec
    for task in spec["tasks"].values():
        task["env"] = {name: value for name, value in task["env"].items() if not _VARIABLES.fullmatch(name)}
    for field in ("labels", "annotations"):
        spec["settings"][field] = {
            key: value for key, value in spec["settings"][field].items() if not _KEYS.fullmatch(key)
        }
    run, job = part.run.name, part.run.job

    def plain(value: Any, key: str = "") -> Any:
        if isinstance(value, dict):
            return {_MADE_UP.sub("*", name): plain(item, name) for name, item in value.items()}
        if isinstance(value, list):
            return [plain(item) for item in value]
        if isinstance(value, str) and key != "image":
            return _MADE_UP.sub("*", value.replace(run, job) if run.startswith(job) else value)
        return value

    return dict(plain(spec))
