"""Options that several commands share."""

from dataclasses import dataclass
from typing import Annotated, Literal

from cyclopts import Parameter

ConfigFile = Annotated[str | None, Parameter(name="--config", help="The TOML config. Default: $ALLOCLOG_CONFIG.")]
Format = Annotated[
    Literal["table", "json", "csv", "parquet"],
    Parameter(name="--format", help="How to print the rows. Default: table."),
]
Clusters = Annotated[tuple[str, ...], Parameter(name="--cluster", help="Only this cluster. May be repeated.")]
Dashed = Parameter(allow_leading_hyphen=True)
"""For an argument that may be `-`."""


@Parameter(name="*")
@dataclass(kw_only=True)
class Source:
    nomad: str | None = None
    """The URL of a Nomad cluster; several of its servers may be given, separated by commas."""
    kubeconfig: str | None = None
    """Follow the Kubernetes cluster of this kubeconfig."""
    context: str | None = None
    """Follow this context, of --kubeconfig or else of $KUBECONFIG."""
    in_cluster: bool = False
    """Follow the Kubernetes cluster that this pod runs in."""
    mesos: str | None = None
    """The URL of a Mesos master; several may be given, separated by commas."""
    namespace: tuple[str, ...] = ()
    """Record only this namespace. May be repeated."""
    cluster: str | None = None
    """The name to record under; with a config of several clusters, the one to follow."""


@Parameter(name="*")
@dataclass(kw_only=True)
class Selection:
    cluster: Clusters = ()
    namespace: tuple[str, ...] = ()
    """Only this namespace. May be repeated, like the other filters."""
    job: tuple[str, ...] = ()
    """Only this job."""
    node: tuple[str, ...] = ()
    """Only on this node."""
    state: tuple[str, ...] = ()
    """pending, running, succeeded, failed, stopped, lost or unknown. A crashing system job also counts as failed."""
    cause: tuple[str, ...] = ()
    """Only with this cause, such as oom_killed."""
    label: tuple[str, ...] = ()
    """KEY=VALUE, or KEY for any value. All must match."""
