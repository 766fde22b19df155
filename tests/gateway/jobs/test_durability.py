"""Several gateways, and the deaths of workers, gateways and the database."""

import asyncio
import sqlite3

import pytest
from sqlalchemy import Engine, event

from tests.gateway.harness import text_of, until
from tests.gateway.jobs.harness import on_both_databases
from wakeful_gateway.jobs.store import leases, maintenance
from wakeful_gateway.jobs.store.completion import JobResult
from wakeful_gateway.jobs.store.schema import JobState
from wakeful_gateway.settings import GatewaySettings

pytestmark = pytest.mark.slow
on_postgresql = pytest.mark.parametrize("url", ["postgresql"], indirect=True)


async def load_seen_by_operator(gateways):
    demands = [each for gateway in gateways for each in await gateway.demand()]
    requests = sum(it.held + sum(it.in_flight.values()) - it.of_jobs for it in demands)
    return requests + max((it.jobs for it in demands), default=0)


@on_both_databases
async def test_gateways_that_start_together_share_one_queue(rig):
    gateways = await asyncio.gather(*(rig.gateway() for _ in range(3)))
    await gateways[0].submit("low", policy={"lowPriority": True})
    await gateways[1].reaches("queued_jobs", 1)
    assert [await each.demand() for each in gateways] == [[], [], []]

    jobs = await asyncio.gather(*(each.submit(n) for n in range(10) for each in gateways))
    worker = await rig.worker(capacity=4)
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


@on_both_databases
async def test_each_chunk_goes_to_one_reader(rig):
    gateways = [await rig.gateway(), await rig.gateway()]
    await rig.worker()
    job = await gateways[0].submit({"say": [[n, "x" * 20_000] for n in range(200)]})
    results = await asyncio.gather(*(each.read_stream(job) for each in gateways * 3))
    assert sorted(n for _, chunks in results for n, _ in chunks) == list(range(200))


@on_both_databases
async def test_another_gateway_sees_the_end_and_can_cancel(rig, gateway):
    worker = await rig.worker(capacity=1)
    worker.gate.clear()
    waiting = asyncio.create_task(gateway.post("runsync", {"input": {}}))
    await until(lambda: worker.open)
    await (await rig.gateway()).post(f"cancel/{worker.requests[0]['id']}")
    assert (await waiting).data["status"] == "CANCELLED"
    await until(lambda: worker.open == 0)


@on_both_databases
async def test_a_handlers_job_is_run_again_a_bounded_number_of_times(rig, gateway):
    worker = await rig.worker()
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


async def test_a_dead_gateways_job_waits_for_its_lease(rig, gateway):
    worker = await rig.worker()
    worker.gate.clear()
    await gateway.wait_for(job := await gateway.submit({"output": 1}), "IN_PROGRESS")
    await gateway.close()
    worker.gate.set()
    successor = await rig.gateway(job_lease_seconds=0.5)
    assert (await successor.post("runsync", {"input": 2})).data["output"] == 2
    assert (await successor.status(job))["status"] == "IN_PROGRESS"
    await rig.expire_leases()
    assert (await successor.wait_for(job, "COMPLETED"))["output"] == 1


async def test_a_living_gateway_renews_its_leases_even_if_it_is_late(rig):
    gateway = await rig.gateway(job_lease_seconds=0.6)
    (await rig.worker()).gate.clear()
    await gateway.wait_for(await gateway.submit({}), "IN_PROGRESS")
    [(first,)] = await rig.sql("SELECT leased_until FROM wakeful_jobs")
    query = f"SELECT 1 FROM wakeful_jobs WHERE leased_until > {first} AND attempt = 1"
    for _ in range(3):
        await rig.expire_leases()
        await until(lambda: rig.sql(query))


@pytest.mark.parametrize(("drain_s", "state"), [(60, "COMPLETED"), (0, "IN_QUEUE")])
async def test_a_stopping_gateway_finishes_a_handlers_job_if_it_has_time(rig, drain_s, state):
    gateway = await rig.gateway(drain_seconds=drain_s)
    worker = await rig.worker()
    worker.gate.clear()
    await gateway.wait_for(await gateway.submit({}), "IN_PROGRESS")
    await asyncio.wait([stopping := gateway.stop()], timeout=0.2 if drain_s else None)
    worker.gate.set()
    await stopping
    assert await rig.sql("SELECT state FROM wakeful_jobs") == [(state,)]


@on_both_databases
async def test_a_superseded_attempt_can_write_nothing(rig, gateway):
    job = await gateway.submit({})
    [(queue,)] = await rig.sql("SELECT queue FROM wakeful_jobs")
    limits, settings = leases.ClaimLimits(9, 9, 99), GatewaySettings(pod_uid="reaper")

    def update(output):
        return leases.JobUpdate(
            0, [leases.OutputPage(f'{{"output":"{output}"}}', "")], None, None, 0
        )

    async with rig.database() as database:
        [old], _ = await database.write(leases.claim, queue, "same", limits, -1)
        await database.write(maintenance.reap_orphans, settings, ())
        [new], _ = await database.write(leases.claim, queue, "same", limits, 60_000)
        assert not await database.write(leases.append_output, old.lease, update("old"))
        assert not await database.write(
            leases.finish, old.lease, JobResult(JobState.FAILED, error="no")
        )
        await database.write(leases.release, old.lease)
        for _ in range(2):  # as after a commit whose answer was lost
            assert await database.write(leases.append_output, new.lease, update("new"))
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


async def test_a_full_disk_loses_nothing_and_touches_no_other_traffic(rig, disk, gateway, caplog):
    worker, _ = await rig.worker(), await rig.model()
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
async def test_a_gateway_outlives_its_database_and_starts_without_it(rig, gateway, postgresql):
    worker, _ = await rig.worker(), await rig.model()
    worker.gate.clear()
    await gateway.wait_for(job := await gateway.submit({"output": 1}), "IN_PROGRESS")
    await asyncio.to_thread(postgresql.stop)
    try:
        late = await rig.gateway()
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


async def test_a_file_that_cannot_be_used_is_named_and_left_alone(rig, tmp_path):
    (path := tmp_path / "jobs.db").write_bytes(junk := b"something else " * 999)
    gateway = await rig.gateway()
    assert "no SQLite database" in (await gateway.post("run", {"input": 1})).data["error"]
    assert path.read_bytes() == junk
    path.unlink()
    await gateway.submit(1)
    await gateway.close()
    with sqlite3.connect(path) as connection:
        connection.execute("UPDATE wakeful_jobs_version SET version_num = '999'")
    assert "a newer release" in (await (await rig.gateway()).get("health")).data["error"]
