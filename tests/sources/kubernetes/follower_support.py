"""Shorthand for the follower's tests, and a server for what a real one can't be made to do on demand."""

import asyncio
import dataclasses
import json

from aiohttp import web

from listener.model import times
from listener.sources.kubernetes.follow.follower import KubernetesFollower
from listener.sources.kubernetes.follow.timing import Timing
from listener.sources.kubernetes.settings import KubernetesSettings
from listener.streams.masks import Masker
from tests.support.feed import MemoryFeed, following
from tests.support.waiting import until

QUICK = Timing(watch=(1, 2), slack=15, unavailable=0.5, plugin_rest=0.1, proof_step=120)
UNBROKEN = {"watch": (300, 300)}
"""For a test that deletes a CRD. If that falls between two watches, nothing can tell of its objects' last changes."""
REQUIRED = ("pods", "events", "nodes", "jobs", "cronjobs", "replicasets")


def follower(kubeconfig, *, timing=None, **settings):
    settings = KubernetesSettings(kubeconfig=kubeconfig and str(kubeconfig), **settings)
    return KubernetesFollower(settings, Masker(b"key"), dataclasses.replace(QUICK, **(timing or {})))


def recording(kubeconfig, feed=None, **options):
    return following(follower(kubeconfig, **options), feed or MemoryFeed())


async def connected(feed, *streams):
    await until(lambda: all(feed.problems.get(stream, "not yet") is None for stream in streams or REQUIRED))


async def proven(feed, *streams):
    """Wait until the streams are complete up to the present."""
    moment = times.now()
    await until(lambda: all(feed.last(each) and feed.last(each).until > moment for each in streams or REQUIRED))


async def problem(feed, stream, words):
    return await until(lambda: words in (feed.problems.get(stream) or "") and feed.problems[stream])


async def findings(kubeconfig, **options):
    checked = follower(kubeconfig, **options)
    try:
        return {finding.subject: finding for finding in await checked.check()}
    finally:
        await checked.close()


def versions(feed, uid):
    return [revision for revision in feed.revisions("Pod") if revision.id == uid]


async def grant(lab, namespace, user, resources, verbs=("list", "watch")):
    name = "-".join(resources).replace("/", "-")
    common = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": name, "namespace": namespace}}
    await lab.create(
        {**common, "kind": "Role", "rules": [{"apiGroups": ["*"], "resources": resources, "verbs": verbs}]}
    )
    binding = {"roleRef": {"kind": "Role", "name": name}, "subjects": [{"kind": "User", "name": user}]}
    await lab.create({**common, "kind": "RoleBinding", **binding})


def pod(name, version, **metadata):
    metadata = {"name": name, "namespace": "default", "uid": name, "resourceVersion": str(version), **metadata}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": []}}


def line(change, item):
    return json.dumps({"type": change, "object": item}, ensure_ascii=False).encode() + b"\n"


def listed(version, items=(), token=""):
    return web.json_response({"metadata": {"resourceVersion": str(version), "continue": token}, "items": list(items)})


def streamed(*steps):
    """A watch that writes bytes, awaits callables, and then ends cleanly."""

    async def answer(request):
        response = web.StreamResponse()
        await response.prepare(request)
        for step in steps:
            await (response.write(step) if isinstance(step, bytes) else step())
        return response

    return answer


class ScriptedServer:
    """Serves only pods. Each list and watch takes the next scripted answer; after those, nothing happens."""

    def __init__(self, directory, prefix=""):
        self.version = 10
        self.lists, self.watches, self.asked = [], [], []
        self.kubeconfig = directory / "scripted.kubeconfig"
        self._prefix = prefix

    async def __aenter__(self):
        application = web.Application()
        application.router.add_get(f"{self._prefix}/api/v1/pods", self._pods)
        application.router.add_get(f"{self._prefix}/api/v1/namespaces/default/pods", self._one_pod)
        self._runner = web.AppRunner(application, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        server = f"http://127.0.0.1:{self._runner.addresses[0][1]}{self._prefix}/"
        config = {
            "current-context": "it",
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "clusters": [{"name": "it", "cluster": {"server": server}}],
            "users": [{"name": "it", "user": {"token": "canary-token"}}],
        }
        self.kubeconfig.write_text(json.dumps(config))
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    def cursors(self):
        return [query["resourceVersion"] for _, query in self.asked if "watch" in query]

    async def _one_pod(self, request):
        return (
            web.json_response({"code": 410}, status=410) if "resourceVersion" in request.query else listed(self.version)
        )

    async def _pods(self, request):
        if dict(request.query) == {"limit": "1"}:
            return listed(self.version)
        if "watch" in request.query and "allowWatchBookmarks" not in request.query:
            return web.json_response({"code": 410}, status=410)  # This server can't replay its past.
        self.asked.append((times.now(), request.query))
        script = self.watches if "watch" in request.query else self.lists
        if script:
            answer = script.pop(0)
            return answer if isinstance(answer, web.Response) else await answer(request)
        return await streamed(asyncio.Event().wait)(request) if "watch" in request.query else listed(10)
