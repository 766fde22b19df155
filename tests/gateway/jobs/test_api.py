"""The client's calls, with a scripted handler behind them."""

import asyncio
import json
import subprocess
import sys

import openai
import pytest

from tests.gateway.harness import conditions, until
from tests.gateway.jobs.harness import handler, on_both_databases
from wakeful_gateway.jobs.store import queries

ODD_TEXT = "nul \0, line \u2028, 🦩"


@on_both_databases
async def test_a_job_waits_runs_and_is_read(rig, gateway):
    given = {"say": ["a", None, {"b": 1}], "progress": "half", "output": ODD_TEXT}
    job = await gateway.submit(given, s3Config={"bucketName": "b"}, webhook=None)
    assert await gateway.status(job) == {"id": job, "status": "IN_QUEUE"}
    assert await gateway.poll(job) == ("IN_QUEUE", [])

    worker = await rig.worker()
    worker.gate.clear()
    assert await gateway.first_chunks(job) == ["a"]
    running = await gateway.status(job)
    assert (running["status"], running["output"]) == ("IN_PROGRESS", "half")
    assert (await gateway.get("health")).data["workers"] == {"idle": 0, "running": 1}

    worker.gate.set()
    done = await gateway.wait_for(job, "COMPLETED")
    assert done.keys() == {"id", "status", "delayTime", "executionTime", "output"}
    assert (done["output"], done["delayTime"] >= 200) == (ODD_TEXT, True)
    assert await gateway.poll(job) == ("COMPLETED", [None, {"b": 1}])
    assert await gateway.poll(job) == ("COMPLETED", [])
    extras = {"s3Config": {"bucketName": "b"}}
    assert worker.requests == [{"id": job, "input": given, "extras": extras}]
    assert await gateway.metric("jobs_ended_total", state="COMPLETED") == 1


@on_both_databases
async def test_completed_comes_only_with_the_last_chunk(rig, gateway):
    await rig.worker()
    chunks = [letter * (queries.MAX_STREAM_BATCH_BYTES // 2) for letter in "abcde"]
    await gateway.wait_for(job := await gateway.submit({"say": chunks}))
    state, first = await gateway.poll(job)
    assert (state, 0 < len(first) < 5) == ("IN_PROGRESS", True)
    assert await gateway.read_stream(job) == ("COMPLETED", chunks[len(first) :])
    assert await rig.sql("SELECT job FROM wakeful_job_inputs") == []


@pytest.mark.parametrize("given", [0, False, "", [], {"input": {}}])
async def test_any_input_but_null_reaches_the_handler(rig, gateway, given):
    worker = await rig.worker()
    assert (await gateway.post("runsync", {"input": given})).data["status"] == "COMPLETED"
    assert worker.requests[0]["input"] == given


async def test_runsync_gives_the_id_when_its_time_is_up(rig, gateway):
    reply = (await gateway.post("runsync?wait=1000", {"input": 7})).data
    assert reply == {"id": reply["id"], "status": "IN_QUEUE"}
    await rig.worker()
    assert (await gateway.wait_for(reply["id"]))["output"] == 7


@on_both_databases
async def test_cancel_retry_purge_and_health(rig, gateway):
    worker = await rig.worker(capacity=1)
    failed = await gateway.submit({"say": ["x"], "error": ODD_TEXT})
    assert (await gateway.wait_for(failed, "FAILED"))["error"] == ODD_TEXT
    assert (await gateway.post(f"cancel/{failed}")).data["status"] == "FAILED"

    worker.gate.clear()
    await gateway.wait_for(running := await gateway.submit({}), "IN_PROGRESS")
    assert (await gateway.post(f"retry/{running}")).status == 400
    assert (await gateway.post(f"retry/{failed}")).data == {"id": failed, "status": "IN_QUEUE"}
    assert await gateway.status(failed) == {"id": failed, "status": "IN_QUEUE"}
    assert await gateway.poll(failed) == ("IN_QUEUE", [])
    queued = await gateway.submit({})
    counts = {"completed": 0, "failed": 1, "inProgress": 1, "inQueue": 2, "retried": 1}
    assert (await gateway.get("health")).data["jobs"] == counts

    assert (await gateway.post("purge-queue")).data == {"removed": 2, "status": "completed"}
    assert (await gateway.status(queued))["status"] == "CANCELLED"
    assert (await gateway.post(f"cancel/{running}")).data == {"id": running, "status": "CANCELLED"}
    await until(lambda: worker.open == 0)
    assert await gateway.poll(running) == ("CANCELLED", [])
    assert len(worker.requests) == 2


async def test_jobs_run_in_order_and_low_priority_last(rig, gateway):
    await gateway.submit("low", policy={"lowPriority": True})
    for number in range(4):
        await gateway.submit(number)
    worker = await rig.worker(capacity=1)
    await until(lambda: len(worker.requests) == 5)
    assert [each["input"] for each in worker.requests] == [0, 1, 2, 3, "low"]


async def test_a_handler_may_raise_its_concurrency(rig, gateway):
    worker = await rig.worker(capacity=1)
    await gateway.reaches("usable_replicas", 1)
    worker.capacity = 3
    worker.gate.clear()
    for _ in range(5):
        await gateway.submit({})
    await until(lambda: worker.open == 3)
    await gateway.reaches("queued_jobs", 2)


async def test_the_execution_timeout_counts_from_pickup(rig, gateway):
    job = await gateway.submit({}, policy={"executionTimeout": 5000})
    await rig.sql("UPDATE wakeful_jobs SET timeout_ms = timeout_ms / 25, submitted_at = 1")
    worker = await rig.worker()
    worker.gate.clear()
    ended = await gateway.wait_for(job, "TIMED_OUT")
    assert ended["executionTime"] >= 190
    assert "executionTimeout" in ended["error"]
    await until(lambda: worker.open == 0)
    worker.gate.set()
    await gateway.post(f"retry/{job}")
    assert "error" not in await gateway.wait_for(job, "COMPLETED")


@on_both_databases
async def test_an_expired_job_is_deleted_with_its_input_and_output(rig, gateway):
    worker = await rig.worker()
    synced = (await gateway.post("runsync", {"input": 1})).data["id"]
    await gateway.wait_for(done := await gateway.submit({"say": [1]}))
    await gateway.wait_for(kept := await gateway.submit(1))
    await gateway.get(f"status/{kept}?ttl=7200000")
    worker.gate.clear()
    running = await gateway.submit({}, policy={"ttl": 600_000})
    await gateway.wait_for(running, "IN_PROGRESS")

    async def left_after(minutes):
        await rig.sql(f"UPDATE wakeful_jobs SET expires_at = expires_at - {minutes * 60_000}")
        jobs = (synced, running, done, kept)
        return [job for job in jobs if (await gateway.get(f"status/{job}")).status != 404]

    assert await left_after(1) == [running, done, kept]
    assert await left_after(9) == [done, kept]
    await until(lambda: worker.open == 0)
    assert await left_after(20) == [kept]
    assert await left_after(90) == []

    async def is_empty():
        tables = ("wakeful_jobs", "wakeful_job_inputs", "wakeful_job_pages")
        return not await rig.sql(" UNION ".join(f"SELECT 1 FROM {each}" for each in tables))

    await until(is_empty)
    assert (await gateway.get("health")).data["jobs"]["completed"] == 3


async def test_bad_calls_are_refused_in_runpods_shape(rig):
    gateway = await rig.gateway(max_job_bytes=200, max_sync_job_bytes=300)
    cases = [
        ("POST", "work/run", {}, 400, "input"),
        ("POST", "work/run", {"input": None}, 400, "input"),
        ("POST", "work/run", [], 400, "JSON object"),
        ("POST", "work/run", {"input": 1, "policy": {"ttl": 9999}}, 400, "policy.ttl"),
        ("POST", "work/run", {"input": 1, "policy": {"executionTimeout": 10**12}}, 400, "Timeout"),
        ("POST", "work/run", {"input": 1, "webhook": "file:///hook"}, 400, "webhook: Only http"),
        ("POST", "work/run", {"input": 1, "webhook": "http://127.0.0.2:1/"}, 400, "ALLOW_LIST"),
        ("POST", "work/run", {"input": 1, "webhook": "http://127.0.0.1:1/\0"}, 400, "control"),
        ("POST", "work/run", {"input": "x" * 200}, 413, "WAKEFUL_MAX_JOB_BYTES"),
        ("POST", "work/runsync", {"input": "x" * 300}, 413, "WAKEFUL_MAX_SYNC_JOB_BYTES"),
        ("POST", "work/runsync?wait=nan", {"input": 1}, 400, "wait"),
        ("POST", "chat:sql/run", {"input": {"prompt": "Hi"}}, 400, "input.adapter_id"),
        ("POST", "nobody/run", {"input": 1}, 404, "no endpoint"),
        ("GET", "work/run", None, 405, "POST"),
        ("GET", "work/status", None, 404, "status/ID"),
        ("GET", "work/status/unknown", None, 404, "no job"),
        ("GET", "work/stream/%00", None, 404, "no job"),
        ("POST", "work/cancel/unknown", None, 404, "no job"),
        ("POST", "work/retry/unknown", None, 404, "no job"),
    ]
    for method, path, body, status, words in cases:
        reply = await gateway.call(method, f"/v2/{path}", json=body)
        assert (reply.status, list(reply.data)) == (status, ["error"]), path
        assert words in reply.data["error"]
    assert (await gateway.call("GET", "//v2/work.default//health/")).data["jobs"]["inQueue"] == 0


@on_both_databases
async def test_the_queue_and_the_stream_are_bounded(rig):
    limits = {"max_queued_jobs": 2, "max_queued_job_bytes": 900, "max_job_stream_bytes": 100}
    gateway = await rig.gateway(**limits)
    long = await gateway.submit({"say": ["x" * 50] * 9})
    refused = await gateway.post("run", {"input": "x" * 500})
    assert (refused.status, "QUEUED_JOB_BYTES" in refused.data["error"]) == (429, True)
    await gateway.submit(1)
    refused = await gateway.post("run", {"input": 1})
    assert (refused.status, refused.headers["Retry-After"]) == (429, "5")
    await gateway.submit({"prompt": "Another queue has room"}, to="chat")
    await rig.worker()
    assert "MAX_JOB_STREAM_BYTES" in (await gateway.wait_for(long, "FAILED"))["error"]
    await gateway.submit(1)


async def test_a_failed_endpoint_says_why_and_keeps_its_queue(rig, gateway):
    job = await gateway.submit(1)
    status = {"phase": "Failed", "conditions": conditions("Ready", "ImagePullFailed", "No such.")}
    rig.cache.put(handler(status=status))
    refused = await gateway.post("run", {"input": 1})
    assert (refused.status, "ImagePullFailed" in refused.data["error"]) == (503, True)
    assert "ImagePullFailed" in (await gateway.status(job))["message"]
    rig.cache.put(handler())
    await rig.worker()
    await gateway.wait_for(job, "COMPLETED")


async def test_a_key_sees_only_the_jobs_in_its_scope(rig, tmp_path):
    keys = [{"name": it, "key": f"key-of-{it}", "endpoints": [f"{it}/*"]} for it in ("a", "b")]
    (tmp_path / "keys").write_text(json.dumps(keys))
    gateway = await rig.gateway(keys_file=tmp_path / "keys")
    for namespace in "ab":
        rig.cache.put(handler(namespace=namespace))
    job = await gateway.submit(1, key="key-of-a")
    for call in ("status", "stream", "cancel", "retry"):
        for name in ("work", "work.a"):
            assert (await gateway.post(f"{call}/{job}", to=name, key="key-of-b")).status == 404
    assert (await gateway.post("purge-queue", key="key-of-b")).data["removed"] == 0
    unknown = await gateway.get(f"status/{job}", key="wrong")
    assert (unknown.status, unknown.data) == (401, {"error": "The API key is not valid."})
    assert (await gateway.status(job, key="key-of-a"))["status"] == "IN_QUEUE"


@pytest.mark.parametrize("follows_names", [False, True])
async def test_jobs_end_with_their_endpoint(rig, receiver, follows_names):
    gateway = await rig.gateway(jobs_follow_names=follows_names)
    job = await gateway.submit("old", webhook=receiver.url)
    rig.cache.drop(handler())
    rig.cache.put(handler())
    await until(lambda: receiver.calls)
    assert receiver.calls[0]["error"] == "The endpoint default/work was deleted."
    assert (await gateway.get(f"status/{job}")).status == 404


@pytest.mark.parametrize(("follows_names", "status"), [(False, 404), (True, 200)])
async def test_an_endpoint_made_anew_while_no_gateway_ran(rig, follows_names, status):
    gateway = await rig.gateway(jobs_follow_names=follows_names)
    job = await gateway.submit("old")
    await gateway.close()
    successor = handler()
    successor["metadata"]["uid"] = "another"
    rig.cache.put(successor)
    gateway = await rig.gateway(jobs_follow_names=follows_names)
    assert (await gateway.get(f"status/{job}")).status == status


@on_both_databases
async def test_a_webhook_is_tried_three_times_across_a_restart(rig, receiver):
    receiver.replies = [{"status": 500}] * 3
    await rig.worker()
    first = await rig.gateway(webhook_retry_seconds=3600)
    ended = await first.wait_for(await first.submit(1, webhook=receiver.url))
    await until(lambda: rig.sql("SELECT 1 FROM wakeful_job_webhooks WHERE failures = 1"))
    await first.close()
    await rig.sql("UPDATE wakeful_job_webhooks SET due_at = 0")
    second = await rig.gateway(webhook_retry_seconds=0)
    await second.reaches("webhooks_total", 1, outcome="abandoned")
    assert receiver.calls == [ended] * 3


async def test_a_webhook_follows_redirects_only_under_the_url_rule(rig, receiver, caplog):
    outside = receiver.url.replace("127.0.0.1", "127.0.0.2")
    receiver.replies = [{"status": 307, "headers": {"Location": to}} for to in (outside, "/hook")]
    gateway = await rig.gateway(webhook_retry_seconds=0)
    job = await gateway.submit(1, webhook=receiver.url)
    await gateway.post(f"cancel/{job}")
    await gateway.reaches("webhooks_total", 1, outcome="delivered")
    assert receiver.calls == [{"id": job, "status": "CANCELLED"}] * 3
    assert "127.0.0.2 was not read: it has no public address" in caplog.text


async def test_without_a_database_the_routes_name_the_value(rig):
    gateway = await rig.gateway(jobs_database=None)
    for reply in (await gateway.post("run", {"input": 1}), await gateway.get("health")):
        assert (reply.status, "jobs.database" in reply.data["error"]) == (503, True)


@pytest.mark.slow
def test_a_gateway_without_jobs_does_not_import_their_libraries():
    code = "import sys, wakeful_gateway.server; sys.exit('sqlalchemy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


async def test_the_openai_prefix_reaches_models_and_handlers(rig):
    gateway = await rig.gateway(jobs_database=None)
    worker, _ = await rig.worker(), await rig.model()
    model, work = [await gateway.sdk(f"/v2/{name}/openai/v1") for name in ("chat", "work")]
    assert (await model.completions.create(model="any", prompt="Hi")).choices[0].text == "one two"
    assert [each.id async for each in model.models.list()] == ["chat"]

    def ask(**script):
        stream = script.pop("stream", False)
        return work.completions.create(model="m", prompt="Hi", stream=stream, extra_body=script)

    a, b = ({"choices": [{"text": text}]} for text in "ab")
    for reply in await asyncio.gather(ask(say=[a]), ask(output=a)):
        assert reply.choices[0].text == "a"
    assert worker.requests[0]["input"]["openai_route"] == "/v1/completions"
    events = await ask(say=[f"data: {json.dumps(a)}\n\n", [b, a]], stream=True)
    assert [each.choices[0].text async for each in events] == ["a", "b", "a"]
    with pytest.raises(openai.InternalServerError, match="The handler failed: Oh"):
        await ask(error=json.dumps({"error_message": "Oh"}))
