"""A throw-away real Nomad cluster on loopback."""

import asyncio
import json
import ssl
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import quote

import aiohttp

from tools.lab.nomad_agent import Agent

if TYPE_CHECKING:
    from tools.lab.certificates import Issued

_SECOND = 10**9


class ApiError(OSError):
    def __init__(self, status: int, text: str) -> None:
        super().__init__(f"Nomad answered {status}: {text}")
        self.status = status


class NomadLab:
    """Servers, the first of which is also a client. It belongs to no event loop, so tests can share one."""

    def __init__(
        self,
        directory: Path,
        *,
        client: bool = True,
        servers: int = 1,
        more_clients: int = 0,
        acl: bool = False,
        tls: bool = False,
        region: str = "global",
        event_buffer_size: int = 100,
        event_broker: bool = True,
    ) -> None:
        self.directory = directory = directory.resolve()
        self.region = region
        self.token: str | None = None
        """With ACLs, the management token."""
        self.ca_cert: Path | None = None
        self.client_identity: Issued | None = None
        self._acl = acl
        self._ssl: ssl.SSLContext | bool = True
        scheme = "https" if tls else "http"
        self.agents = [Agent(directory / f"lab-{n}", f"lab-{n}", region, scheme) for n in range(1, servers + 1)]
        for agent in self.agents:
            agent.settings = {
                "acl": {"enabled": acl},
                "client": {"enabled": client and agent is self.agents[0]},
                "server": {
                    "bootstrap_expect": servers,
                    "enable_event_broker": event_broker,
                    "event_buffer_size": event_buffer_size,
                },
            }
            if peers := [f"127.0.0.1:{peer.serf_port}" for peer in self.agents if peer is not agent]:
                agent.settings["server"]["server_join"] = {"retry_join": peers, "retry_interval": "1s"}
        self.clients = [
            Agent(directory / f"lab-{n}", f"lab-{n}", region, scheme)
            for n in range(servers + 1, servers + 1 + more_clients)
        ]
        """The agents that are only clients."""
        for agent in self.clients:
            own = {"enabled": True, "servers": [f"127.0.0.1:{self.agents[0].rpc_port}"], "no_host_uuid": True}
            agent.settings = {"acl": {"enabled": acl}, "client": own, "server": {"enabled": False}}
        if tls:
            self._require_certificates()

    async def __aenter__(self) -> Self:
        try:
            await self.start()
        except BaseException:
            self.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    @property
    def url(self) -> str:
        return self.agents[0].url

    @property
    def urls(self) -> tuple[str, ...]:
        return tuple(agent.url for agent in self.agents)

    async def start(self) -> None:
        """Start the agents that aren't running, and wait until the cluster can run a job."""
        first, client = self.agents[0], self.agents[0].settings["client"]
        if client["enabled"] and not (first.directory / "data" / "server").exists():
            # A client that tries to register just before a new cluster has its key waits up to 30 s to try again.
            client["enabled"] = False
            try:
                await self._start_servers()
            finally:
                client["enabled"] = True
            first.kill()
        await self._start_servers()
        for agent in self.clients:
            agent.launch()
        for agent in [first] * client["enabled"] + self.clients:
            await agent.ready(partial(self._has_node, agent))

    async def stop(self) -> None:
        """Stop the agents in good order. Tasks live on."""
        await asyncio.gather(*(agent.stop() for agent in self.agents + self.clients))

    def kill(self) -> None:
        """Kill the agents. Tasks live on."""
        for agent in self.agents + self.clients:
            agent.kill()

    async def restart(self) -> None:
        self.kill()
        await self.start()

    async def wipe(self) -> None:
        """Start afresh at the same addresses."""
        for agent in self.agents + self.clients:
            agent.wipe()
        self.token = None
        await self.start()

    def close(self) -> None:
        """End every process, tasks included."""
        for agent in self.agents + self.clients:
            agent.end()

    async def request(
        self, method: str, path: str, body: object = None, *, via: Agent | None = None, **query: str | int
    ) -> bytes:
        """Ask the first agent that runs. Every failure is an OSError."""
        agent = via or next((agent for agent in self.agents if agent.running), self.agents[0])
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        headers = {"X-Nomad-Token": self.token} if self.token else {}
        try:
            async with (
                aiohttp.ClientSession(headers=headers, timeout=aiohttp.ClientTimeout(total=60)) as session,
                session.request(method, agent.url + path, data=data, params=query, ssl=self._ssl) as response,
            ):
                content = await response.read()
        except aiohttp.ClientError as error:
            raise ConnectionError(f"{agent.url}: {error}") from error
        if response.status != 200:
            raise ApiError(response.status, content.decode(errors="replace"))
        return content

    async def get(self, path: str, **query: Any) -> Any:
        return json.loads(await self.request("GET", path, **query))

    async def put(self, path: str, body: object = None, **query: Any) -> Any:
        return json.loads(await self.request("PUT", path, body, **query) or "null")

    async def delete(self, path: str, **query: Any) -> None:
        await self.request("DELETE", path, **query)

    async def submit(self, job: dict[str, Any] | str) -> None:
        """Register a job given as JSON or as HCL."""
        if isinstance(job, str):
            job = await self.put("/v1/jobs/parse", {"JobHCL": job, "Canonicalize": True})
        await self.put("/v1/jobs", {"Job": job})

    async def run(self, name: str, script: str = "true", **options: Any) -> None:
        """Register a shell script as a job, with the options of `shell_job`."""
        await self.submit(shell_job(name, script, **options))

    async def stop_job(self, name: str, *, namespace: str = "default", purge: bool = False) -> None:
        await self.delete(f"/v1/job/{quote(name, safe='')}", namespace=namespace, purge=str(purge).lower())

    async def allocations(self, job: str, *, namespace: str = "default") -> list[dict[str, Any]]:
        """The job's allocations as stubs, oldest first."""
        stubs = await self.get(f"/v1/job/{quote(job, safe='')}/allocations", namespace=namespace)
        return sorted(stubs, key=lambda stub: stub["CreateIndex"])

    async def wait_for(
        self, job: str, *statuses: str, namespace: str = "default", timeout: float = 120
    ) -> dict[str, Any]:
        """The job's newest allocation, once it has one of these client statuses."""
        async with asyncio.timeout(timeout):
            while True:
                stubs = await self.allocations(job, namespace=namespace)
                if stubs and stubs[-1]["ClientStatus"] in statuses:
                    return stubs[-1]
                await asyncio.sleep(0.1)

    async def collect_garbage(self) -> None:
        """Ask Nomad to forget all that has ended. It does so a moment later."""
        await self.put("/v1/system/gc")

    async def create_namespace(self, name: str) -> None:
        await self.put(f"/v1/namespace/{name}", {"Name": name})

    async def create_token(self, policy: str, rules: str) -> dict[str, Any]:
        """A token, with its SecretID and AccessorID, under a policy that is created or replaced."""
        await self.put(f"/v1/acl/policy/{policy}", {"Name": policy, "Rules": rules})
        token: dict[str, Any] = await self.put("/v1/acl/token", {"Type": "client", "Policies": [policy]})
        return token

    async def snapshot(self) -> bytes:
        return await self.request("GET", "/v1/operator/snapshot")

    async def restore(self, snapshot: bytes) -> None:
        await self.request("PUT", "/v1/operator/snapshot", snapshot)

    async def _start_servers(self) -> None:
        for agent in self.agents:
            agent.launch()
        for agent in self.agents:
            await agent.ready(partial(self._serves, agent))

    async def _serves(self, agent: Agent) -> bool:
        if not await self.get("/v1/status/leader", via=agent):
            return False
        if self._acl and not self.token:
            self.token = (await self.put("/v1/acl/bootstrap", via=agent))["SecretID"]
        # Until the leader has made its first key, it refuses every plan.
        return bool((await self.get("/.well-known/jwks.json", via=agent))["keys"])

    async def _has_node(self, agent: Agent) -> bool:
        return any(
            (node["Name"], node["Status"]) == (agent.name, "ready")
            and (node["Drivers"] or {}).get("raw_exec", {}).get("Healthy")
            for node in await self.get("/v1/nodes")
        )

    def _require_certificates(self) -> None:
        from tools.lab.certificates import Authority  # The demo doesn't install `cryptography`.

        authority = Authority(self.directory / "tls")
        self.ca_cert, self.client_identity = authority.certificate, authority.client("cli")
        self._ssl = ssl.create_default_context(cafile=self.ca_cert)
        self._ssl.load_cert_chain(self.client_identity.certificate, self.client_identity.key)
        for agent in self.agents:
            issued = authority.server(agent.name, ("127.0.0.1", f"server.{self.region}.nomad"))
            agent.directory.mkdir(parents=True, exist_ok=True)
            agent.settings["tls"] = {
                "http": True,
                "rpc": True,
                "verify_https_client": True,
                "ca_file": str(authority.certificate),
                "cert_file": str(issued.certificate),
                "key_file": str(issued.key.rename(agent.directory / issued.key.name)),
            }


def shell_job(
    name: str,
    script: str,
    *,
    type: str = "batch",  # noqa: A002 - Nomad's own word
    restarts: int = 0,
    reschedules: int = 0,
    count: int = 1,
    env: Mapping[str, str] | None = None,
    meta: Mapping[str, str] | None = None,
    namespace: str = "default",
    memory: int = 16,
    task: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """A job with one group and one task, both named `main`. `task` overrides fields of the task."""
    main = {
        "Name": "main",
        "Driver": "raw_exec",
        "Config": {"command": "/bin/sh", "args": ["-c", script]},
        "Env": dict(env or {}),
        "Resources": {"CPU": 20, "MemoryMB": memory},
        "LogConfig": {"MaxFiles": 1, "MaxFileSizeMB": 1},
        **(task or {}),
    }
    group: dict[str, Any] = {
        "Name": "main",
        "Count": count,
        "EphemeralDisk": {"SizeMB": 10},
        "RestartPolicy": {"Attempts": restarts, "Delay": _SECOND, "Interval": 3600 * _SECOND, "Mode": "fail"},
        "Tasks": [main],
    }
    if type in ("batch", "service"):
        # Five seconds is the least delay that Nomad accepts.
        group["ReschedulePolicy"] = {
            "Attempts": reschedules,
            "Interval": 3600 * _SECOND,
            "Delay": 5 * _SECOND,
            "DelayFunction": "constant",
            "Unlimited": False,
        }
    return {
        "ID": name,
        "Name": name,
        "Type": type,
        "Namespace": namespace,
        "Datacenters": ["dc1"],
        "Meta": dict(meta or {}),
        "TaskGroups": [group],
    }
