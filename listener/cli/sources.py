"""Which clusters `run` and `check` follow."""

import os
from collections import Counter
from typing import Any

from msgspec.structs import replace

from listener.cli.config import Config
from listener.cli.options import Source
from listener.model.errors import UsageError
from listener.pipeline.recording import Cluster
from listener.sources import SCHEDULERS
from listener.sources.kubernetes.settings import KubernetesSettings, default_name
from listener.sources.nomad.settings import NomadSettings, with_environment
from listener.streams.masks import Masker

_MAX_NAME = 200


def checked_name(name: str) -> str:
    if not name.strip() or not name.isprintable() or len(name) > _MAX_NAME:
        raise UsageError(f"a cluster's name must be 1 to {_MAX_NAME} printable characters")
    return name


def choose(flags: Source, config: Config) -> list[tuple[str, Any]]:
    """The scheduler and settings of each."""
    # NOMAD_* describe one cluster: with several in the file, its token must not go to the others.
    nomad = [with_environment(s, os.environ) if len(config.nomad) == 1 or not s.address else s for s in config.nomad]
    chosen = _from_flags(flags, nomad, config.kubernetes)
    if chosen is None:
        chosen = [("nomad", s) for s in nomad] + [("kubernetes", s) for s in config.kubernetes] or _from_environment()
    if flags.cluster is not None and len(chosen) == 1:
        chosen = [(scheduler, replace(settings, name=checked_name(flags.cluster))) for scheduler, settings in chosen]
    chosen = [(scheduler, replace(s, name=checked_name(s.name or default_name(s)))) for scheduler, s in chosen]
    names = Counter(settings.name for _, settings in chosen)
    if doubled := [name for name, count in names.items() if count > 1]:
        raise UsageError(f"two clusters are named {doubled[0]!r}; give each its own `name` in the config")
    if flags.cluster is not None:
        if flags.cluster not in names:
            raise UsageError(f"--cluster must be one of the config's clusters: {', '.join(names)}")
        chosen = [(scheduler, settings) for scheduler, settings in chosen if settings.name == flags.cluster]
    if namespaces := tuple(name.strip() for text in flags.namespace for name in text.split(",") if name.strip()):
        chosen = [(scheduler, replace(settings, namespaces=namespaces)) for scheduler, settings in chosen]
    return chosen


def clusters(chosen: list[tuple[str, Any]], masker: Masker) -> list[Cluster]:
    return [Cluster(s.name, SCHEDULERS[name], SCHEDULERS[name].follower(s, masker)) for name, s in chosen]


def _from_flags(
    flags: Source, nomad: list[NomadSettings], kubernetes: list[KubernetesSettings]
) -> list[tuple[str, Any]] | None:
    by_file = flags.kubeconfig is not None or flags.context is not None
    if (flags.nomad is not None) + by_file + flags.in_cluster > 1:
        raise UsageError("give one of --nomad, --kubeconfig and --in-cluster; for several clusters, use --config")
    if flags.nomad is not None:
        base = nomad[0] if len(nomad) == 1 else with_environment(NomadSettings(), os.environ)
        return [("nomad", replace(base, address=flags.nomad))]
    if by_file or flags.in_cluster:
        known = kubernetes[0] if len(kubernetes) == 1 else KubernetesSettings()
        kubeconfig = None if flags.in_cluster else flags.kubeconfig or known.kubeconfig
        context = flags.context or (known.context if kubeconfig and kubeconfig == known.kubeconfig else None)
        return [("kubernetes", replace(known, kubeconfig=kubeconfig, context=context, in_cluster=flags.in_cluster))]
    return None


def _from_environment() -> list[tuple[str, Any]]:
    if os.environ.get("NOMAD_ADDR"):
        return [("nomad", with_environment(NomadSettings(), os.environ))]
    if os.environ.get("KUBERNETES_SERVICE_HOST"):
        return [("kubernetes", KubernetesSettings(in_cluster=True))]
    raise UsageError(
        "nothing to follow: pass --nomad URL, --kubeconfig FILE, --context NAME, --in-cluster or --config FILE"
    )
