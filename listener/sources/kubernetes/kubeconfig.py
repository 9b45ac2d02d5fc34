"""Finds a context's cluster and user, merging files as kubectl does. No message quotes a file's content."""

import os
from dataclasses import dataclass
from pathlib import Path

from listener.model.errors import UsageError
from listener.streams.decoding import Document, mapping, mappings, text_of

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_PATH_FIELDS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


@dataclass(frozen=True)
class Context:
    """Two sections of a kubeconfig, with absolute paths."""

    cluster: Document
    user: Document


def service_account() -> Context:
    host, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT")
    if not host or not port:
        raise UsageError("this is not a Kubernetes pod: KUBERNETES_SERVICE_HOST or KUBERNETES_SERVICE_PORT is unset")
    token = SERVICE_ACCOUNT / "token"
    if not token.exists():
        raise UsageError(f"{token} does not exist: set automountServiceAccountToken to true for this pod")
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    return Context(
        {"server": server, "certificate-authority": str(SERVICE_ACCOUNT / "ca.crt")}, {"tokenFile": str(token)}
    )


class Kubeconfig:
    """The context is chosen once: `kubectl config use-context` must not turn a recorder to another cluster."""

    def __init__(self, path: str | None, context: str | None) -> None:
        listed = [path] if path else os.environ.get("KUBECONFIG", "").split(os.pathsep)
        self._paths = [Path(each).expanduser().absolute() for each in [*filter(None, listed)] or ["~/.kube/config"]]
        self._label = "kubeconfig " + os.pathsep.join(map(str, self._paths))
        self._files = self._read()
        documents = self._parse(self._files)
        chosen = context or next(filter(None, (each.get("current-context") for each in documents.values())), None)
        if not isinstance(chosen, str):
            raise UsageError(f"{self._label} has no current context: name one with --context")
        self.context = chosen
        self._current = self._resolve(documents)

    def current(self) -> Context:
        """The same object until a file changes."""
        if (files := self._read()) != self._files:
            self._current, self._files = self._resolve(self._parse(files)), files
        return self._current

    def _read(self) -> dict[Path, bytes]:
        files = {}
        for path in self._paths:
            try:
                files[path] = path.read_bytes()
            except FileNotFoundError:
                continue
            except OSError as error:
                raise UsageError(f"cannot read kubeconfig {path}: {error.strerror}") from None
        if not files:
            raise UsageError(f"{self._label} does not exist")
        return files

    def _parse(self, files: dict[Path, bytes]) -> dict[Path, Document]:
        return {path: _document(path, content) for path, content in files.items()}

    def _resolve(self, documents: dict[Path, Document]) -> Context:
        context = _section(documents, "context", self.context)
        if context is None:
            raise UsageError(f"{self._label} has no context named {self.context!r}")
        cluster = _section(documents, "cluster", context.get("cluster"))
        if not cluster or not cluster.get("server"):
            raise UsageError(f"{self._label} has no server for the cluster of context {self.context!r}")
        user = _section(documents, "user", context["user"]) if context.get("user") else {}
        if user is None:
            raise UsageError(f"{self._label} lacks the user of context {self.context!r}")
        return Context(cluster, user)


def _document(path: Path, content: bytes) -> Document:
    import yaml

    text = text_of(content, f"kubeconfig {path}")
    try:
        # Every scalar stays text, so that a context named 2024 or a token of digits is what was written.
        document = yaml.load(text.expandtabs(1) if text.lstrip()[:1] == "{" else text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        raise UsageError(f"kubeconfig {path} is not valid YAML{f' at line {mark.line + 1}' if mark else ''}") from None
    if document and not isinstance(document, dict):
        raise UsageError(f"{path} is not a kubeconfig: it has no clusters, users and contexts")
    return mapping(document)


def _section(documents: dict[Path, Document], kind: str, name: object) -> Document | None:
    """The first file that has the name wins, and its paths are relative to that file."""
    for path, document in documents.items():
        for entry in mappings(document.get(f"{kind}s")):
            if entry.get("name") == name:
                section = _without_nulls(entry.get(kind))
                section |= {field: str(path.parent / str(section[field])) for field in _PATH_FIELDS if field in section}
                if plugin := _without_nulls(section.get("exec")):
                    if os.sep in (command := str(plugin.get("command"))):
                        plugin["command"] = str(path.parent / command)
                    section["exec"] = plugin
                return section
    return None


def _without_nulls(section: object) -> Document:
    return {key: value for key, value in mapping(section).items() if value not in ("", "null", "~")}


def is_true(value: object) -> bool:
    return str(value).lower() in ("true", "yes", "on")
