import asyncio


def shared(lab):
    """The body of a fixture whose lab outlives the event loop of any one test."""
    asyncio.run(lab.__aenter__())
    yield lab
    asyncio.run(lab.__aexit__())
