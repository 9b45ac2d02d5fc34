"""One failed request, at each place in a start-up and in a relist, before a real Nomad."""

from listener.model.entries import Form, Progress
from listener.sources.nomad.follow.continuity import Cursor, Place
from tests.sources.nomad.followers import Feed, attempting
from tests.support.single_faults import assert_no_single_fault_matters
from tests.support.waiting import until
from tools.lab.nomad import NomadLab


async def test_no_failed_request_of_a_start_up_or_a_relist_loses_an_object(tmp_path):
    # The buffer holds next to nothing, so only the listing can supply an object.
    async with NomadLab(tmp_path, event_buffer_size=1) as lab:
        await lab.run("done")
        await lab.wait_for("done", "complete")
        await lab.run("last", count=0)

        async def quiet():
            return all(each["Status"] == "complete" for each in await lab.get("/v1/evaluations"))

        await until(quiet)
        for expired in (False, True):

            async def record(url, expired=expired):
                feed = Feed()
                if expired:
                    await feed.put([Progress("events", Cursor(places={"*": Place(2, ("gone",))}).text(), 1, 1)])
                async with attempting(url, feed, {"probe": 60, "backoff": 0.05}):
                    await until(lambda: feed.proven > 1 and feed.cursor.owed is None)
                assert len(feed.gap_reasons()) == expired
                return feed

            clean = await assert_no_single_fault_matters(lab.url, record)
            assert all(clean.objects(kind, Form.FULL) for kind in ("Job", "Node", "Evaluation", "Allocation"))
