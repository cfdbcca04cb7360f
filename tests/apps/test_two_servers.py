"""Real `midstream serve` processes on one PostgreSQL."""

import asyncio
import threading

import pytest

from benchmarks import failover
from tests.support.loopback import Loopback


async def test_either_server_streams_a_task_and_passes_on_a_cut(tmp_path, postgres):
    with (
        Loopback(["Wrong way", threading.Event()]) as model,
        failover.Cluster(tmp_path, postgres.new_database(), model.url) as cluster,
    ):
        async with failover.http_client() as http:
            first, second = (server.address for server in cluster.servers)
            client = failover.Client(cluster, http, "a")
            cluster.next_address = lambda: first
            await client.tell(type="message", text="Go.")
            cluster.next_address = lambda: second
            await client.until("text_written", 0)
            await client.tell(type="cut")
            assert (await client.until("task_ended", 0))["status"] == "cut"
            assert (await asyncio.to_thread(model.requests[0].wait)).hung_up


@pytest.mark.slow
def test_nothing_is_lost_or_done_twice_through_a_kill_and_a_crash(postgres):
    report = failover.run(conversations=4, at_once=4, seed=0)
    assert report["tasks"]["went on"] == 4
    assert not any(value for name, value in report.items() if "twice" in name or "finished" in name)
