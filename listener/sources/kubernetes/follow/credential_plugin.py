"""Runs a kubeconfig's credential plugin.

kubernetes_asyncio can too, but it leaves a stuck plugin running, lets it read the terminal, logs its error output,
and runs it for every request unless the token lasts over five minutes.
"""

import asyncio
import contextlib
import json
import os
import signal
import time
from pathlib import Path

from listener.model import times
from listener.sources.kubernetes.follow.errors import ClusterError
from listener.sources.kubernetes.follow.timing import Timing
from listener.sources.kubernetes.kubeconfig import Context, is_true
from listener.streams.decoding import Document, UnreadableError, decode, mapping, mappings

# Covers a request's way to the server, and a small difference between clocks.
_EXPIRY_MARGIN = 10 * times.SECOND
_CLUSTER_FIELDS = ("server", "tls-server-name", "certificate-authority-data", "proxy-url")


class Plugin:
    def __init__(self, context: Context, timing: Timing) -> None:
        self._cluster = context.cluster
        self._config = mapping(context.user["exec"])
        self._name = f"the credential plugin {Path(str(self._config.get('command'))).name}"
        self._timing = timing
        self._status: Document = {}
        self._failure: str | None = None
        self._stale = True
        self._rests_until = 0.0

    def refused(self) -> None:
        self._stale = True

    async def status(self) -> Document:
        """A token or a certificate, kept until it expires or is refused."""
        expiry = times.from_text(self._status.get("expirationTimestamp"))
        due = self._stale or (expiry is not None and expiry - _EXPIRY_MARGIN < times.now())
        if due and time.monotonic() >= self._rests_until:
            try:
                self._status, self._failure, self._stale = await self._run(), None, False
            except ClusterError as error:
                self._failure = str(error)
            self._rests_until = time.monotonic() + self._timing.plugin_rest
        if self._failure:
            raise ClusterError(self._failure)
        return self._status

    async def _run(self) -> Document:
        arguments = self._config.get("args")
        try:
            process = await asyncio.create_subprocess_exec(
                str(self._config.get("command")),
                *map(str, arguments if isinstance(arguments, list) else ()),
                env=self._environment(),
                stdin=asyncio.subprocess.DEVNULL,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.DEVNULL,  # It may hold a secret.
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            raise ClusterError(f"cannot run {self._name}: {getattr(error, 'strerror', 'bad arguments')}") from None
        output = None
        try:
            async with asyncio.timeout(self._timing.plugin):
                output, _ = await process.communicate()
        except TimeoutError:
            raise ClusterError(f"{self._name} did not finish within {self._timing.plugin:g} s") from None
        finally:
            if output is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                await process.wait()
        if process.returncode:
            raise ClusterError(f"{self._name} ended with status {process.returncode}; kubectl will show why")
        with contextlib.suppress(UnreadableError):
            status = mapping(mapping(decode(output)).get("status"))
            if status.get("token") or (status.get("clientCertificateData") and status.get("clientKeyData")):
                return status
        raise ClusterError(f"{self._name} printed neither a token nor a certificate")

    def _environment(self) -> dict[str, str]:
        spec: Document = {"interactive": False}
        if is_true(self._config.get("provideClusterInfo")):
            spec["cluster"] = {field: self._cluster[field] for field in _CLUSTER_FIELDS if field in self._cluster}
            for extension in mappings(self._cluster.get("extensions")):
                if extension.get("name") == "client.authentication.k8s.io/exec":
                    spec["cluster"]["config"] = extension.get("extension")
        request = {"apiVersion": self._config.get("apiVersion"), "kind": "ExecCredential", "spec": spec}
        own = {str(each.get("name")): str(each.get("value", "")) for each in mappings(self._config.get("env"))}
        return {**os.environ, **own, "KUBERNETES_EXEC_INFO": json.dumps(request)}
