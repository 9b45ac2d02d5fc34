"""One Nomad agent: its configuration, its process and what that leaves behind."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import time
import uuid
from collections.abc import Awaitable, Callable
from functools import cache
from pathlib import Path
from typing import Any

from tools.lab.processes import Process, free_port
from tools.programs import programs

_NOBODY = 65534
_CONFIG = """
name                 = "{name}"
region               = "{region}"
datacenter           = "dc1"
data_dir             = {data}
bind_addr            = "127.0.0.1"
disable_update_check = true
log_level            = "info"

ports {{
  http = {http}
  rpc  = {rpc}
  serf = {serf}
}}

advertise {{
  http = "127.0.0.1"
  rpc  = "127.0.0.1"
  serf = "127.0.0.1"
}}

limits {{
  http_max_conns_per_client = 0
}}

server {{
  enabled         = true
  heartbeat_grace = "5s"
  default_scheduler_config {{
    preemption_config {{
      batch_scheduler_enabled   = true
      service_scheduler_enabled = true
    }}
  }}
}}

client {{
  network_interface = "{loopback}"
  cpu_total_compute = 20000
  memory_total_mb   = 16000
  # Keep dead allocations' directories, and so their logs.
  gc_max_allocs            = 1000
  gc_disk_usage_threshold  = 99
  gc_inode_usage_threshold = 99
  options = {{
    # These fingerprinters call cloud metadata addresses and other services of the host.
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
    "driver.allowlist"     = "raw_exec"
  }}
  artifact {{
    disable_filesystem_isolation = true
  }}
}}

plugin "raw_exec" {{
  config {{
    enabled = true
  }}
}}

consul {{
  # Even with the rest turned off, the agent calls Consul: point it at a socket that is not there.
  address          = "unix://./no-consul.sock"
  auto_advertise   = false
  server_auto_join = false
  client_auto_join = false
}}
"""


@cache
def _unprivileged() -> tuple[str, ...]:
    """A prefix that sheds root, as which Nomad would mount file systems and rearrange the host's cgroups.

    A user namespace is the better way, because it keeps access to directories that only root can enter.
    """
    if os.geteuid() != 0:
        return ()
    unshare = ("unshare", "--user", f"--map-user={_NOBODY}", f"--map-group={_NOBODY}")
    if shutil.which("unshare") and subprocess.run([*unshare, "true"], capture_output=True).returncode == 0:
        return unshare
    return ("setpriv", f"--reuid={_NOBODY}", f"--regid={_NOBODY}", "--clear-groups")


class Agent:
    """A server, and a client too if `settings` says so. It keeps its ports from one start to the next."""

    def __init__(self, directory: Path, name: str, region: str, scheme: str) -> None:
        self.directory = directory
        self.name = name
        self.port, self.rpc_port, self.serf_port = free_port(), free_port(), free_port()
        self.url = f"{scheme}://127.0.0.1:{self.port}"
        self.settings: dict[str, Any] = {}
        """Nomad's JSON configuration, laid over the common one at each start."""
        self.process: Process | None = None
        self._region = region
        self._mark = uuid.uuid4().hex

    @property
    def running(self) -> bool:
        return self.process is not None and self.process.running

    def launch(self) -> None:
        """Start the process, without waiting for it to answer."""
        if self.running:
            return
        self.kill()
        self.directory.mkdir(parents=True, exist_ok=True)
        common, own = self.directory / "agent.hcl", self.directory / "settings.json"
        common.write_text(
            _CONFIG.format(
                name=self.name,
                region=self._region,
                data=json.dumps(str(self.directory / "data"), ensure_ascii=False),
                http=self.port,
                rpc=self.rpc_port,
                serf=self.serf_port,
                loopback="lo" if os.uname().sysname == "Linux" else "lo0",
            )
        )
        own.write_text(json.dumps(self.settings))
        if "setpriv" in _unprivileged():
            for path in (self.directory, *self.directory.iterdir()):
                os.chown(path, _NOBODY, _NOBODY)
        self.process = Process(
            [*_unprivileged(), programs("nomad") / "nomad", "agent", f"-config={common}", f"-config={own}"],
            self.directory / "agent.log",
            env={"PATH": os.environ.get("PATH", os.defpath), "HOME": str(self.directory), "LAB_AGENT": self._mark},
            cwd=self.directory,
        )

    async def ready(self, probe: Callable[[], Awaitable[object]]) -> None:
        assert self.process, "the agent was never launched"
        await self.process.ready(probe)

    async def stop(self) -> None:
        """As with `kill`, tasks live on, and the next start takes them up again."""
        if self.process:
            await self.process.stop()

    def kill(self) -> None:
        if self.process:
            self.process.kill()

    def end(self) -> None:
        """Kill the agent, its executors and their tasks."""
        self.kill()
        deadline = time.monotonic() + 10
        while (offspring := self.offspring()) and time.monotonic() < deadline:
            for pid in offspring:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            time.sleep(0.02)

    def wipe(self) -> None:
        self.end()
        shutil.rmtree(self.directory / "data", ignore_errors=True)

    def offspring(self) -> list[int]:
        """Executors and tasks leave the agent's process group and outlive it, but they inherit its environment."""
        mark = f"LAB_AGENT={self._mark}".encode()
        if not Path("/proc/self/environ").exists():
            table = subprocess.run(["ps", "xeww", "-o", "pid=,command="], capture_output=True).stdout
            return [int(row.split()[0]) for row in table.splitlines() if mark in row]
        found = []
        for environment in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if mark in (environment / "environ").read_bytes():
                    found.append(int(environment.name))
        return found
