"""The workflow tools that need no config. Each row was read in that tool's source, and the first that fits decides."""

from listener.model.cluster_rules import Workflow

# What Kubernetes appends to a generateName. It uses no vowels, and no digits that could stand for one.
_RANDOM = "-[bcdfghjklmnpqrstvwxz2456789]{5}$"
_ARGO_NODE = "{annotation:workflows.argoproj.io/node-name}"
_SPARK_STEP = ("{label:spark-role}",)
_SPARK_SLOT = ("{label:spark-role} {label:spark-exec-id}", "{label:spark-role}")
# Airflow gives the applications that it submits a random name, and the task's labels.
_SPARK_FROM_AIRFLOW = "{label:dag_id}.{label:task_id}"
_TRAINING_JOBS = ("PyTorchJob", "TFJob", "XGBoostJob", "MPIJob", "PaddleJob", "JAXJob")
_TRAINING_ROLES = ("{label:training.kubeflow.org/replica-type}", "{label:training.kubeflow.org/job-role}")
_RAY_SUFFIX = rf"-\d{{8}}$|{_RANDOM}"

BUILT_IN = (
    Workflow(
        kind="SparkApplication",
        run=("{label:sparkoperator.k8s.io/app-name}", "{owner:SparkApplication}"),
        run_id=("{owner_uid:SparkApplication}", "{label:sparkoperator.k8s.io/submission-id}"),
        job=("{label:sparkoperator.k8s.io/scheduled-app-name}", _SPARK_FROM_AIRFLOW),
        run_suffix=rf"-\d{{8,19}}$|{_RANDOM}",
        step=_SPARK_STEP,
        slot=_SPARK_SLOT,
        driver="driver",
        outcome="unknown",
    ),
    Workflow(
        kind="Spark",
        when="{label:spark-role}",
        run=("{owner:Pod}", "{name}"),
        run_without=r"-driver$|-exec-\d+$",
        run_id="{label:spark-app-selector}",
        job=("{label:spark-app-name}", "{annotation:spark-app-name}"),
        run_suffix=r"-[0-9a-f]{13,32}$",
        step=_SPARK_STEP,
        slot=_SPARK_SLOT,
        driver="driver",
        outcome="unknown",
    ),
    # The labels that name a CronWorkflow or a template are on the Workflow, and on its pods only if copied.
    Workflow(
        kind="Workflow",
        run=("{label:workflows.argoproj.io/workflow}", "{owner:Workflow}"),
        run_id="{owner_uid:Workflow}",
        job=("{label:workflows.argoproj.io/cron-workflow}", "{label:workflows.argoproj.io/workflow-template}"),
        run_suffix=rf"-\d{{10}}$|{_RANDOM}",
        # In a node's name, [0] is a group of steps, (0:item) a turn of a loop, and (0) an attempt.
        step=_ARGO_NODE,
        step_without=r"\([^()]*\)|\[\d+\]",
        slot=_ARGO_NODE,
        slot_without=r"\(\d+\)|\[\d+\]",
    ),
    Workflow(
        kind="PipelineRun",
        run="{label:tekton.dev/pipelineRun}",
        run_id="{label:tekton.dev/pipelineRunUID}",
        job="{label:tekton.dev/pipeline}",
        run_suffix=_RANDOM,
        step="{label:tekton.dev/pipelineTask}",
        slot=("{owner_uid:TaskRun}", "{label:tekton.dev/taskRun}"),
    ),
    Workflow(
        kind="TaskRun",
        run=("{label:tekton.dev/taskRun}", "{owner:TaskRun}"),
        run_id="{owner_uid:TaskRun}",
        job=("{label:tekton.dev/task}", "{label:tekton.dev/clusterTask}"),
        run_suffix=_RANDOM,
        slot="only",
    ),
    Workflow(
        kind="JobSet",
        run=("{label:jobset.sigs.k8s.io/jobset-name}", "{owner:JobSet}"),
        run_id=("{label:jobset.sigs.k8s.io/jobset-uid}", "{owner_uid:JobSet}"),
        run_suffix=_RANDOM,
        step="{label:jobset.sigs.k8s.io/replicatedjob-name}",
    ),
    *(
        Workflow(
            kind=kind,
            run=f"{{owner:{kind}}}",
            run_id=f"{{owner_uid:{kind}}}",
            run_suffix=_RANDOM,
            step=(*_TRAINING_ROLES, "{label:replica-type}"),
            slot=(*(f"{role} {{label:training.kubeflow.org/replica-index}}" for role in _TRAINING_ROLES), "{name}"),
            driver="master|chief|launcher",
        )
        for kind in _TRAINING_JOBS
    ),
    # A RayJob's cluster has the job's name and a random end, which is all that its pods know of the job.
    Workflow(
        kind="Ray",
        when="{label:ray.io/node-type}",
        run="{label:ray.io/cluster}",
        run_without=f"(-raycluster)?{_RANDOM}",
        run_suffix=_RAY_SUFFIX,
        step=("{label:ray.io/group}", "{label:ray.io/node-type}"),
        driver="submitter",
        outcome="unknown",
    ),
    Workflow(
        kind="Ray",
        run=("{owner:RayJob}", "{label:ray.io/originated-from-cr-name}"),
        run_suffix=_RAY_SUFFIX,
        step="submitter",
        driver="submitter",
        outcome="unknown",
    ),
    # The executor repeats the ids as annotations, unaltered. The operator has only labels, so those tell the run.
    Workflow(
        kind="DAG",
        when="{label:task_id}",
        run=("{annotation:run_id}", "{label:run_id}", "{label:execution_date}"),
        run_id=("{label:dag_id}/{label:run_id}", "{label:dag_id}/{label:execution_date}"),
        job=("{annotation:dag_id}", "{label:dag_id}"),
        step=("{annotation:task_id}", "{label:task_id}"),
        # An operator's task under the executor has two pods, and neither is an attempt of the other.
        slot=(
            "{label:kubernetes_pod_operator} {label:task_id} {label:map_index}",
            "{label:kubernetes_pod_operator} {label:task_id}",
            "{label:task_id} {label:map_index}",
            "{label:task_id}",
        ),
    ),
    # A script's exit code travels in its output, and the runner deletes the pod whatever it was.
    Workflow(
        kind="GitLabJob",
        run="{annotation:job.runner.gitlab.com/id}",
        run_id="{annotation:job.runner.gitlab.com/url}",
        job=(
            "{label:project.runner.gitlab.com/name}/{annotation:job.runner.gitlab.com/name}",
            "{annotation:project.runner.gitlab.com/id}/{annotation:job.runner.gitlab.com/name}",
            "{annotation:job.runner.gitlab.com/name}",
        ),
        step="{annotation:job.runner.gitlab.com/name}",
        outcome="unknown",
    ),
    # Which workflow job a runner took, and how that ended, is not on its pod.
    Workflow(
        kind="EphemeralRunner",
        run="{owner:EphemeralRunner}",
        run_id="{owner_uid:EphemeralRunner}",
        job="{label:actions.github.com/scale-set-name}",
        run_suffix=f"(-[a-z0-9]{{5}})?-runner{_RANDOM}",
        slot="only",
        outcome="unknown",
    ),
)
