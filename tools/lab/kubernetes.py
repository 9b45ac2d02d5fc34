"""A real Kubernetes control plane on loopback. It has no kubelet: `tools.lab.kubelet` plays one."""

import base64
import json
import os
import secrets
import shutil
import ssl
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import aiohttp
import yaml

from tools.lab.certificates import Authority, write_key
from tools.lab.processes import Process, free_port
from tools.programs import CHECKOUT, programs

ETCD = "etcd"
APISERVER = "kube-apiserver"
SCHEDULER = "kube-scheduler"
CONTROLLERS = "kube-controller-manager"

READER = "system:serviceaccount:alloclog:alloclog"
"""The user that config/kubernetes-rbac.yaml binds. A test that grants other rights asks the lab for an `account`."""

_GATES = "--feature-gates=DynamicResourceAllocation=true,DRADeviceTaints=true"


class ApiError(OSError):
    def __init__(self, status: int, body: str) -> None:
        super().__init__(f"HTTP {status}: {body}")
        self.status = status


class KubernetesLab:
    """All its files are in one directory. It holds no connection, so tests on several event loops can share it."""

    def __init__(self, directory: Path, *, controllers: bool = False, apiserver_flags: Sequence[str] = ()) -> None:
        self.directory = directory.resolve()
        self.components = [ETCD, APISERVER, *([SCHEDULER, CONTROLLERS] if controllers else [])]
        self.processes: dict[str, Process] = {}
        self.port = free_port()
        self.url = f"https://127.0.0.1:{self.port}"
        self.authority = Authority(self.directory)
        self.tokens = {user: secrets.token_hex(16) for user in ("admin", READER)}
        self.kubeconfig = self.write_kubeconfig(self.directory / "kubeconfig", {"token": self.tokens["admin"]})
        self.reader_kubeconfig = self.write_kubeconfig(
            self.directory / "reader.kubeconfig", {"token": self.tokens[READER]}
        )
        self.etcd_url = f"http://127.0.0.1:{free_port()}"
        self._data = self.directory / "etcd"
        self._tls = ssl.create_default_context(cafile=self.authority.certificate)
        self._flags = self._configure(apiserver_flags)

    async def __aenter__(self) -> Self:
        try:
            await self._bootstrap()
        except BaseException:
            self.kill()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        self.kill()
        shutil.rmtree(self._data, ignore_errors=True)

    def write_kubeconfig(
        self, path: Path, user: Mapping[str, object], cluster: Mapping[str, object] | None = None
    ) -> Path:
        """A kubeconfig with one context, `lab`. `cluster` overrides fields such as `server`."""
        authority = base64.b64encode(self.authority.certificate.read_bytes()).decode()
        server = {"server": self.url, "certificate-authority-data": authority, **(cluster or {})}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "lab",
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
            "clusters": [{"name": "lab", "cluster": server}],
            "users": [{"name": "lab", "user": dict(user)}],
        }
        path.write_text(yaml.safe_dump(config))
        return path

    async def start(self, *components: str) -> None:
        """Start those named, or all, unless they run, and wait until they serve."""
        for name in components or self.components:
            if name not in self.processes or not self.processes[name].running:
                self.kill(name)
                command: list[str | Path] = [programs("kubernetes") / name, *self._flags[name]]
                # Neither a proxy nor ETCD_* variables may reach the servers. Two threads each suit a shared machine.
                env = {"PATH": os.defpath, "GOMAXPROCS": "2"}
                self.processes[name] = Process(command, self.directory / f"{name}.log", env=env, cwd=self.directory)
            if name == ETCD:
                await self.processes[name].ready(self.revision)
            elif name == APISERVER:
                await self.processes[name].ready(lambda: self.get("/readyz"))
            elif name == CONTROLLERS:
                await self.processes[name].ready(lambda: self.get("/api/v1/namespaces/default/serviceaccounts/default"))

    def kill(self, *components: str) -> None:
        """SIGKILL for those named, or all. After SIGTERM, an open watch would hold the apiserver for a minute."""
        for name in components or reversed(self.components):
            if process := self.processes.pop(name, None):
                process.kill()

    async def restart(self, *components: str) -> None:
        self.kill(*components)
        await self.start(*components)

    async def wipe(self) -> None:
        """Another, empty cluster at the same address, with the same credentials."""
        self.kill()
        shutil.rmtree(self._data)
        await self._bootstrap()

    async def snapshot(self) -> Path:
        path = self.directory / f"snapshot-{secrets.token_hex(4)}.db"
        await self._etcdctl(f"--endpoints={self.etcd_url}", "snapshot", "save", str(path))
        return path

    async def restore(self, snapshot: Path) -> None:
        """Go back to a snapshot, resource versions included."""
        self.kill()
        shutil.rmtree(self._data)
        member = [flag for flag in self._flags[ETCD] if flag.startswith(("--data-dir", "--initial-"))]
        await self._etcdctl("snapshot", "restore", str(snapshot), *member)
        await self.start()

    async def revision(self) -> int:
        """etcd's counter, which resource versions come from."""
        return int((await self._etcd("range", {"key": "AA=="}))["header"]["revision"])

    async def compact(self) -> None:
        """Make etcd forget all but the present, as the apiserver does every five minutes."""
        await self._etcd("compaction", {"revision": await self.revision(), "physical": True})

    async def call(self, method: str, path: str, body: object = None, content_type: str = "application/json") -> Any:
        """A request as the administrator. Every failure is an OSError. Bytes are sent, and answered, unparsed."""
        headers = {"Authorization": f"Bearer {self.tokens['admin']}", "Content-Type": content_type}
        return await self._request(method, self.url + path, body, headers)

    async def get(self, path: str) -> Any:
        return await self.call("GET", path)

    async def post(self, path: str, body: object) -> Any:
        return await self.call("POST", path, body)

    async def put(self, path: str, body: object) -> Any:
        return await self.call("PUT", path, body)

    async def merge(self, path: str, body: object) -> Any:
        return await self.call("PATCH", path, body, "application/merge-patch+json")

    async def delete(self, path: str, *, grace: int | None = None) -> Any:
        return await self.call("DELETE", path, {"gracePeriodSeconds": grace, "propagationPolicy": "Background"})

    async def create(self, manifest: Mapping[str, Any]) -> Any:
        """Post an object to where its apiVersion, kind and namespace say."""
        root = "/api/v1" if manifest["apiVersion"] == "v1" else f"/apis/{manifest['apiVersion']}"
        resource = next(
            resource
            for resource in (await self.get(root))["resources"]
            if resource["kind"] == manifest["kind"] and "/" not in resource["name"]
        )
        if resource["namespaced"]:
            root += f"/namespaces/{manifest['metadata'].get('namespace', 'default')}"
        return await self.post(f"{root}/{resource['name']}", manifest)

    async def namespace(self, name: str) -> str:
        await self.post("/api/v1/namespaces", {"metadata": {"name": name}})
        return name

    async def account(self) -> str:
        """A new user without rights, so that what one test grants reaches no other. Its token is in `tokens`."""
        name, accounts = f"account-{secrets.token_hex(4)}", "/api/v1/namespaces/default/serviceaccounts"
        await self.post(accounts, {"metadata": {"name": name}})
        user = f"system:serviceaccount:default:{name}"
        self.tokens[user] = (await self.post(f"{accounts}/{name}/token", {"spec": {}}))["status"]["token"]
        return user

    async def _bootstrap(self) -> None:
        await self.start()
        for manifest in yaml.safe_load_all((CHECKOUT / "config" / "kubernetes-rbac.yaml").read_text()):
            await self.create(manifest)
        await self.processes[APISERVER].ready(lambda: self.get("/api/v1/namespaces/default"))

    def _configure(self, apiserver_flags: Sequence[str]) -> dict[str, list[str]]:
        served = self.authority.server("apiserver", ("127.0.0.1", "localhost", "kubernetes.default.svc"))
        signing_key = self.directory / "service-accounts.key"
        write_key(signing_key)
        users = self.directory / "tokens.csv"
        users.write_text(
            "".join(
                f"{token},{user},{user},{'system:masters' if user == 'admin' else 'lab'}\n"
                for user, token in self.tokens.items()
            )
        )
        peer = f"http://127.0.0.1:{free_port()}"
        client = [f"--kubeconfig={self.kubeconfig}", "--leader-elect=false", "--secure-port=0", _GATES]
        return {
            ETCD: [
                f"--data-dir={self._data}",
                f"--listen-client-urls={self.etcd_url}",
                f"--advertise-client-urls={self.etcd_url}",
                f"--listen-peer-urls={peer}",
                f"--initial-advertise-peer-urls={peer}",
                f"--initial-cluster=default={peer}",
            ],
            APISERVER: [
                f"--etcd-servers={self.etcd_url}",
                "--bind-address=127.0.0.1",
                "--advertise-address=127.0.0.1",
                f"--secure-port={self.port}",
                "--endpoint-reconciler-type=none",
                f"--tls-cert-file={served.certificate}",
                f"--tls-private-key-file={served.key}",
                f"--client-ca-file={self.authority.certificate}",
                f"--token-auth-file={users}",
                "--authorization-mode=RBAC",
                "--service-cluster-ip-range=10.96.0.0/24",
                "--service-account-issuer=https://kubernetes.default.svc",
                f"--service-account-key-file={signing_key}",
                f"--service-account-signing-key-file={signing_key}",
                "--kubelet-preferred-address-types=InternalIP",
                # The first refuses pods, and the second taints nodes, until a controller has done its part.
                "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
                "--runtime-config=" + ",".join(f"resource.k8s.io/{v}=true" for v in ("v1beta2", "v1beta1", "v1alpha3")),
                _GATES,
                *apiserver_flags,
            ],
            SCHEDULER: client,
            CONTROLLERS: [
                *client,
                f"--root-ca-file={self.authority.certificate}",
                f"--service-account-private-key-file={signing_key}",
                # As root, it would otherwise create this directory under /usr.
                f"--flex-volume-plugin-dir={self.directory / 'volume-plugins'}",
            ],
        }

    async def _etcd(self, operation: str, body: object) -> Any:
        return await self._request("POST", f"{self.etcd_url}/v3/kv/{operation}", body, {})

    async def _etcdctl(self, *arguments: str) -> None:
        process = Process([programs("kubernetes") / "etcdctl", *arguments], self.directory / "etcdctl.log", env={})
        try:
            if await process.wait(60):
                raise RuntimeError(f"etcdctl failed:\n{process.tail()}")
        finally:
            process.kill()

    async def _request(self, method: str, url: str, body: object, headers: dict[str, str]) -> Any:
        raw = isinstance(body, bytes)
        data = body if raw or body is None else json.dumps(body, ensure_ascii=False).encode()
        try:
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=60)) as session,
                session.request(method, url, data=data, headers=headers, ssl=self._tls) as response,
            ):
                text = await response.text()
        except aiohttp.ClientError as error:
            raise ConnectionError(f"{method} {url}: {error}") from error
        if response.status >= 300:
            raise ApiError(response.status, text)
        return json.loads(text) if response.content_type == "application/json" and not raw else text
