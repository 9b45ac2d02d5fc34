"""Asks for post-mortems in-process, which is far quicker than a command for each."""

from listener.analysis import postmortem, targets
from listener.analysis.snapshot import snapshot
from listener.sources import dialects
from listener.wording import why_text


async def find(history, name, cluster=None, namespace=None, **options):
    async with snapshot(history.connection) as views:
        return await targets.find(views, targets.Wanted(name, cluster, namespace), **options)


async def why(history, name, cluster=None, namespace=None):
    async with snapshot(history.connection) as views:
        target = await targets.find(views, targets.Wanted(name, cluster, namespace))
        return await postmortem.examine(views, target, dialects())


async def text(history, name, cluster=None, **options):
    return why_text.render(await why(history, name, cluster), **options)


def first_five(report):
    return "\n".join(why_text.render(report).split("\n")[:5])
