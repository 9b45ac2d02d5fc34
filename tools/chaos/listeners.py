"""An `alloclog run` that reaches each server through a proxy of its own."""

import contextlib
import json
import os
import ssl
import sys
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

import aiohttp

from tools.chaos.plan import DATABASE
from tools.chaos.record import KUBERNETES, NOMAD
from tools.lab.kubernetes import READER, KubernetesLab
from tools.lab.nomad import NomadLab
from tools.lab.processes import Process, free_port
from tools.lab.proxy import HttpProxy, Proxy


class Listener:
    def __init__(self, directory: Path, nomad: NomadLab, kubernetes: KubernetesLab, database_url: str) -> None:
        self.directory = directory
        self._kubernetes = kubernetes
        self._database = urlsplit(database_url)
        trust = ssl.create_default_context(cafile=kubernetes.authority.certificate)
        serve, issued = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH), kubernetes.authority.server(directory.name)
        serve.load_cert_chain(issued.certificate, issued.key)
        self.http_proxies = {
            NOMAD: HttpProxy(nomad.url),
            KUBERNETES: HttpProxy(kubernetes.url, trust=trust, serve=serve),
        }
        """Between the network proxies and the schedulers."""
        ports = {server: proxy.port for server, proxy in self.http_proxies.items()}
        ports[DATABASE] = self._database.port or 0
        self.proxies = {server: Proxy(port) for server, port in ports.items()}
        self.process: Process | None = None
        self._address = f"127.0.0.1:{free_port()}"
        self._stack = contextlib.AsyncExitStack()

    async def __aenter__(self) -> Self:
        self.directory.mkdir()
        for http_proxy in self.http_proxies.values():
            await self._stack.enter_async_context(http_proxy)
        for proxy in self.proxies.values():
            await self._stack.enter_async_context(proxy)
        kubeconfig = self._kubernetes.write_kubeconfig(
            self.directory / "kubeconfig",
            {"token": self._kubernetes.tokens[READER]},
            {"server": f"https://127.0.0.1:{self.proxies[KUBERNETES].port}"},
        )
        (self.directory / "alloclog.toml").write_text(
            f'[[nomad]]\nname = "{NOMAD}"\naddress = "{self.proxies[NOMAD].url}"\n\n'
            f'[[kubernetes]]\nname = "{KUBERNETES}"\nkubeconfig = {json.dumps(str(kubeconfig))}\nproxy = ""\n'
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        self.kill()
        await self._stack.aclose()

    async def start(self) -> None:
        """Returns once the process is past its imports, whatever it can reach."""
        login = self._database.netloc.rpartition("@")[0]
        url = self._database._replace(netloc=f"{login}@127.0.0.1:{self.proxies[DATABASE].port}").geturl()
        env = {k: v for k, v in os.environ.items() if not k.startswith(("ALLOCLOG_", "NOMAD_", "KUBE", "PG"))} | {
            "ALLOCLOG_DATABASE_URL": url,
            "ALLOCLOG_DATA_DIR": str(self.directory / "data"),
            "ALLOCLOG_MASK_KEY": "chaos",
        }
        command = [sys.executable, "-m", "listener", "run", "--config", "alloclog.toml", "--listen", self._address]
        self.process = Process(command, self.directory / "listener.log", env=env, cwd=self.directory)
        await self.process.ready(lambda: self._answers("/healthz"))

    def kill(self) -> None:
        if self.process:
            self.process.kill()
        self.process = None

    async def is_ready(self) -> bool:
        return await self._answers("/readyz")

    def resident_bytes(self) -> int | None:
        """None while it is down, and where there is no /proc."""
        with contextlib.suppress(OSError):
            if self.process:
                return int(Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")
        return None

    def spool_bytes(self) -> int:
        return sum(path.stat().st_size for path in (self.directory / "data").rglob("*.sqlite"))

    async def _answers(self, path: str) -> bool:
        try:
            async with aiohttp.ClientSession() as session, session.get(f"http://{self._address}{path}") as response:
                return response.ok
        except aiohttp.ClientError:
            return False
