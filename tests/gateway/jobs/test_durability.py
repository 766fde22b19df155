"""Several gateways, and the deaths of workers, gateways and the database."""

import asyncio
import sqlite3

import pytest
from sqlalchemy import Engine, event

from tests.gateway.harness import text_of, until
from tests.gateway.jobs.conftest import on_both
from wakeful_gateway.jobs.store import leases
from wakeful_gateway.jobs.store import maintenance as upkeep
from wakeful_gateway.jobs.store.states import State

pytestmark = pytest.mark.slow
on_postgresql = pytest.mark.parametrize("url", ["postgresql"], indirect=True)


async def load_seen_by_operator(gateways):
    demands = [each for gateway in gateways for each in await gateway.demand()]
    requests = sum(it.held + sum(it.in_flight.values()) - it.of_jobs for it in demands)
    return requests + max((it.jobs for it in demands), default=0)


@on_both
async def test_gateways_that_start_together_share_one_queue(site):
    gateways = await asyncio.gather(*(site.gateway() for _ in range(3)))
    await gateways[0].submit("low", policy={"lowPriority": True})
    await gateways[1].reaches("queued_jobs", 1)
    assert [await each.demand() for each in gateways] == [[], [], []]

    jobs = await asyncio.gather(*(each.submit(n) for n in range(10) for each in gateways))
    worker = await site.worker(capacity=4)
    worker.gate.clear()
    for gateway in gateways:
        await gateway.reaches("queued_jobs", 27)
    await until(lambda: worker.open == 4)
    assert await load_seen_by_operator(gateways) == 30

    worker.gate.set()
    for job in jobs:
        await gateways[0].wait_for(job, "COMPLETED")
    await until(lambda: len(worker.requests) == 31)
    assert len({each["id"] for each in worker.requests}) == 31

    async def is_idle():
        return await load_seen_by_operator(gateways) == 0

    await until(is_idle)


@on_both
async def test_each_chunk_goes_to_one_reader(site):
    gateways = [await site.gateway(), await site.gateway()]
    await site.worker()
    job = await gateways[0].submit({"say": [[n, "x" * 20_000] for n in range(200)]})
    readings = await asyncio.gather(*(each.read_out(job) for each in gateways * 3))
    assert sorted(n for _, chunks in readings for n, _ in chunks) == list(range(200))


@on_both
async def test_another_gateway_sees_the_end_and_can_cancel(site, gateway):
    worker = await site.worker(capacity=1)
    worker.gate.clear()
    waiting = asyncio.create_task(gateway.post("runsync", {"input": {}}))
    await until(lambda: worker.open)
    await (await site.gateway()).post(f"cancel/{worker.requests[0]['id']}")
    assert (await waiting).data["status"] == "CANCELLED"
    await until(lambda: worker.open == 0)


@on_both
async def test_a_handlers_job_is_run_again_a_bounded_number_of_times(site, gateway):
    worker = await site.worker()
    worker.gate.clear()
    job = await gateway.submit({"say": ["a", "b"], "deaths": 2})
    assert await gateway.first_chunks(job) == ["a"]
    worker.gate.set()
    await gateway.wait_for(job, "COMPLETED")
    again = [{"output": letter, "attempt": 3} for letter in "ab"]
    assert (await gateway.get(f"stream/{job}")).data["stream"] == again

    failed = await gateway.wait_for(await gateway.submit({"deaths": 99}), "FAILED")
    assert "Attempt 3 was the job's last" in failed["error"]
    assert len(worker.requests) == 6
    assert (await gateway.get("health")).data["jobs"]["retried"] == 4


async def test_a_dead_gateways_job_waits_for_its_lease(site, gateway):
    worker = await site.worker()
    worker.gate.clear()
    await gateway.wait_for(job := await gateway.submit({"output": 1}), "IN_PROGRESS")
    await gateway.close()
    worker.gate.set()
    heir = await site.gateway(job_lease_seconds=0.5)
    assert (await heir.post("runsync", {"input": 2})).data["output"] == 2
    assert (await heir.status(job))["status"] == "IN_PROGRESS"
    await site.end_leases()
    assert (await heir.wait_for(job, "COMPLETED"))["output"] == 1


async def test_a_living_gateway_renews_its_leases_even_if_it_is_late(site):
    gateway = await site.gateway(job_lease_seconds=0.6)
    (await site.worker()).gate.clear()
    await gateway.wait_for(await gateway.submit({}), "IN_PROGRESS")
    [(first,)] = await site.sql("SELECT leased_until FROM wakeful_jobs")
    query = f"SELECT 1 FROM wakeful_jobs WHERE leased_until > {first} AND attempt = 1"
    for _ in range(3):
        await site.end_leases()
        await until(lambda: site.sql(query))


@pytest.mark.parametrize(("drain_s", "state"), [(60, "COMPLETED"), (0, "IN_QUEUE")])
async def test_a_stopping_gateway_finishes_a_handlers_job_if_it_has_time(site, drain_s, state):
    gateway = await site.gateway(drain_seconds=drain_s)
    worker = await site.worker()
    worker.gate.clear()
    await gateway.wait_for(await gateway.submit({}), "IN_PROGRESS")
    await asyncio.wait([stopping := gateway.stop()], timeout=0.2 if drain_s else None)
    worker.gate.set()
    await stopping
    assert await site.sql("SELECT state FROM wakeful_jobs") == [(state,)]


@on_both
async def test_a_superseded_attempt_can_write_nothing(site, gateway):
    job = await gateway.submit({})
    [(queue,)] = await site.sql("SELECT queue FROM wakeful_jobs")
    room, allowance = leases.Room(9, 9, 99), leases.Allowance(3, 3)

    def entry(said):
        return leases.Entry(0, [leases.Page(f'{{"output":"{said}"}}', "")], None, None, 0)

    async with site.database() as database:
        [old], _ = await database.write(leases.claim, queue, "same", room, -1)
        await database.write(upkeep.adopt, allowance, ())
        [new], _ = await database.write(leases.claim, queue, "same", room, 60_000)
        assert not await database.write(leases.record, job, old.attempt, entry("old"))
        assert not await database.write(leases.finish, job, old.attempt, State.FAILED, None, "no")
        await database.write(leases.put_back, job, old.attempt)
        for _ in range(2):  # as after a commit whose answer was lost
            assert await database.write(leases.record, job, new.attempt, entry("new"))
    assert await gateway.poll(job) == ("IN_PROGRESS", ["new"])


@pytest.fixture
def disk():
    """SQLite answers a file's limit as it does a full disk."""

    class Disk:
        is_full = False

    def limit(connection):
        most = 1 if Disk.is_full else 2**30
        connection.connection.driver_connection.execute(f"PRAGMA max_page_count = {most}")

    event.listen(Engine, "begin", limit)
    yield Disk
    event.remove(Engine, "begin", limit)


async def test_a_full_disk_loses_nothing_and_touches_no_other_traffic(site, disk, gateway, caplog):
    worker, _ = await site.worker(), await site.model()
    worker.gate.clear()
    large = "private " * 10_000
    await gateway.wait_for(job := await gateway.submit({"output": large}), "IN_PROGRESS")
    disk.is_full = True
    worker.gate.set()
    refused, small = await asyncio.gather(
        gateway.post("run", {"input": large}), gateway.post("run", {"input": 1})
    )
    assert (refused.status, "its disk is full" in refused.data["error"]) == (503, True)
    assert small.status == 200
    await until(lambda: worker.open == 0)
    assert text_of(await gateway.ask()) == "one two"
    assert (await gateway.status(job))["status"] == "IN_PROGRESS"
    disk.is_full = False
    assert (await gateway.wait_for(job, "COMPLETED"))["output"] == large
    assert [each["id"] for each in worker.requests].count(job) == 1
    assert "private" not in caplog.text


@on_postgresql
async def test_a_gateway_outlives_its_database_and_starts_without_it(site, gateway, postgresql):
    worker, _ = await site.worker(), await site.model()
    worker.gate.clear()
    await gateway.wait_for(job := await gateway.submit({"output": 1}), "IN_PROGRESS")
    await asyncio.to_thread(postgresql.stop)
    try:
        late = await site.gateway()
        worker.gate.set()
        for each in (gateway, late):
            for reply in (await each.post("run", {"input": 1}), await each.get(f"status/{job}")):
                assert (reply.status, "cannot be reached" in reply.data["error"]) == (503, True)
            assert text_of(await each.ask()) == "one two"
        assert "job_store_up 0" in await late.metrics_page()
    finally:
        await asyncio.to_thread(postgresql.start)
    assert (await late.wait_for(job, "COMPLETED"))["output"] == 1
    assert len(worker.requests) == 1
    assert "job_store_up 1" in await gateway.metrics_page()


async def test_a_file_that_cannot_be_used_is_named_and_left_alone(site, tmp_path):
    (path := tmp_path / "jobs.db").write_bytes(junk := b"something else " * 999)
    gateway = await site.gateway()
    assert "no SQLite database" in (await gateway.post("run", {"input": 1})).data["error"]
    assert path.read_bytes() == junk
    path.unlink()
    await gateway.submit(1)
    await gateway.close()
    with sqlite3.connect(path) as connection:
        connection.execute("UPDATE wakeful_jobs_version SET version_num = '999'")
    assert "a newer release" in (await (await site.gateway()).get("health")).data["error"]
