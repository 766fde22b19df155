"""`wakeful up` opens the state folder and the job database of a release that was killed at work."""

import asyncio
import json
import shutil
import sqlite3
import subprocess
import time
from contextlib import closing

import psutil
import pytest

from tests.compat.compare import breaks
from tests.compat.releases import each_release, load
from tests.compat.servers import MODEL, hub_environment
from tests.compat.stored import API_KEY, LONG_ANSWER_TOKENS, MANAGED_PATH, local_mode, wait_for
from tests.postgresql import Server
from tests.programs import program

pytestmark = [pytest.mark.slow, each_release]


def as_if_just_written(recorded):
    """SQL that moves the jobs' times forward, since they would all have expired by now."""
    shift_ms = int(1000 * time.time()) - recorded["time_ms"]
    columns = ("submitted_at", "started_at", "ended_at", "expires_at")
    return f"UPDATE wakeful_jobs SET {', '.join(f'{c} = {c} + {shift_ms}' for c in columns)};"


@pytest.fixture(params=["sqlite", "postgresql"])
def restored(request, release, tmp_path):
    """Yields what the release had told its client, and the variables that name the database."""
    recorded = load(release, f"state-{request.param}")
    state = shutil.copytree(release / f"state-{request.param}", tmp_path / "state")
    if request.param == "sqlite":
        with closing(sqlite3.connect(state / "jobs.db")) as database:
            database.executescript(as_if_just_written(recorded))
        yield recorded, {}
        return
    with Server("fsync=off") as server:
        url = asyncio.run(server.new_database())
        dump = (release / "jobs.postgresql.sql").read_text()
        script = f"{dump} RESET search_path; {as_if_just_written(recorded)}"
        psql = [program("psql"), "--quiet", "--no-psqlrc", "--set=ON_ERROR_STOP=1", url]
        subprocess.run(psql, input=script, text=True, check=True)
        yield recorded, {"WAKEFUL_JOBS_DATABASE": url}


def text_of(chunks):
    return "".join("".join(chunk["output"]["choices"][0]["tokens"]) for chunk in chunks)


def test_its_jobs_pins_and_managed_endpoints_are_all_there(release, restored, tmp_path):
    recorded, variables = restored
    jobs, pins = recorded["jobs"], (tmp_path / "state/default/chat/pins.json").read_text()
    with hub_environment(release / "model", tmp_path) as (hub, environment):
        hub.publish(MODEL, release / "model")  # moves `main` past the pinned commit
        # The managed endpoint forwards to a port that is no longer ours.
        record = tmp_path / "state/default/front/serving-endpoint.json"
        record.write_text(record.read_text().replace(recorded["upstream"], hub.url))
        shown = json.loads(json.dumps(recorded["managed"]).replace(recorded["upstream"], hub.url))
        with local_mode(tmp_path, environment | variables) as (up, http):

            def output_of(name):
                return wait_for(http, jobs[name]["path"], lambda r: r["status"] == "COMPLETED")[
                    "output"
                ]

            for name in ("completed", "failed", "timed out", "cancelled", "generated"):
                reply = http.get(jobs[name]["path"]).json()
                assert list(breaks(jobs[name]["reply"], reply, name)) == []
            unread = http.get(jobs["completed"]["path"].replace("status", "stream")).json()
            assert unread["stream"] == [{"output": "é"}, {"output": {"a": 1}}]
            assert (output_of("running"), output_of("queued")) == (["b"], ["c"])

            [answer] = output_of("generating")
            rest = http.get(jobs["generating"]["path"].replace("status", "stream")).json()["stream"]
            assert answer["usage"]["output"] == LONG_ANSWER_TOKENS
            assert answer["choices"][0]["tokens"] == [text_of(recorded["streamed"] + rest)]
            assert http.get("/endpoints/chat").json()["status"]["pins"][f"{MODEL}@main"] in pins

            managed = wait_for(http, MANAGED_PATH, lambda reply: reply["state"]["ready"] == "READY")
            assert list(breaks(shown, managed)) == []
            keys = map(psutil.Process.environ, up.children())
            assert API_KEY in [each.get("WAKEFUL_EXTERNAL_API_KEY") for each in keys]
