from listener.streams.feed import NoLogError


async def log_of(follower, request):
    """The tails by stream, or the reason why there are none."""
    try:
        return (await follower.fetch_logs(request)).streams
    except NoLogError as error:
        return error.reason
