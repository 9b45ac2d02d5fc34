"""One `[[kubernetes]]` table of the config."""

from msgspec import Struct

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


def default_name(settings: KubernetesSettings) -> str:
    return "kubernetes" if settings.in_cluster else Kubeconfig(settings.kubeconfig, settings.context).context
