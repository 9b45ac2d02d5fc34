"""One `[[kubernetes]]` table of the config."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from listener.model.cluster_choice import Choice
from listener.sources.kubernetes.kubeconfig import Kubeconfig


class KubernetesSettings(Struct, forbid_unknown_fields=True, frozen=True):
    name: str = ""
    kubeconfig: str | None = None
    """Without one: the files in KUBECONFIG, else ~/.kube/config."""
    context: str | None = None
    in_cluster: bool = False
    """Use the pod's service account."""
    namespaces: tuple[str, ...] = ()
    """Empty for all."""
    proxy: str | None = None
    """Without one: the kubeconfig's proxy-url, else HTTPS_PROXY and NO_PROXY. Empty for no proxy at all."""
    configmaps: bool = True
    """Record ConfigMaps' keys, if the user has the right to."""


class KubernetesChoice(Choice[KubernetesSettings]):
    flags = ("--kubeconfig", "--in-cluster")
    usage = "--kubeconfig FILE, --context NAME, --in-cluster"

    def flagged(
        self, flags: Mapping[str, Any], tables: list[KubernetesSettings], environ: Mapping[str, str]
    ) -> list[KubernetesSettings]:
        known = tables[0] if len(tables) == 1 else KubernetesSettings()
        named = []
        if flags["kubeconfig"] is not None or flags["context"] is not None:
            kubeconfig = flags["kubeconfig"] or known.kubeconfig
            context = flags["context"] or (known.context if kubeconfig and kubeconfig == known.kubeconfig else None)
            named.append(replace(known, kubeconfig=kubeconfig, context=context, in_cluster=False))
        if flags["in_cluster"]:
            named.append(replace(known, kubeconfig=None, context=None, in_cluster=True))
        return named

    def ambient(self, environ: Mapping[str, str]) -> KubernetesSettings | None:
        return KubernetesSettings(in_cluster=True) if environ.get("KUBERNETES_SERVICE_HOST") else None

    def default_name(self, settings: KubernetesSettings) -> str:
        return "kubernetes" if settings.in_cluster else Kubeconfig(settings.kubeconfig, settings.context).context
