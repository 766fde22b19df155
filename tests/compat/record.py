"""`python -m tests.compat.record` records the installed version under `released/`.

Run it once for each release, in a clean checkout of the release's commit. It needs Helm and
PostgreSQL. docs/reference/compatibility.md says what the files promise.
"""

import asyncio
import json
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

import yaml

from tests.compat import stored, surfaces, wire
from tests.compat.releases import RELEASED, save
from tests.compat.servers import describe_servers, hub_environment, pod_requests
from tests.postgresql import Server
from tests.programs import program
from tests.tiny_models import write_tiny_model
from wakeful_api.contract.signing import Signer

HERE = Path(__file__).parent


def run(*command):
    return subprocess.check_output(command, text=True)


def record_surfaces(release):
    for name, describe in surfaces.STATIC.items():
        save(release, name, describe())
    save(release, "python-api", surfaces.python_api(with_imports=False))
    save(release, "entry-points", surfaces.entry_points())


def record_pods(release):
    """Copies the manifests too, so that a later edit of an example changes nothing here."""
    (manifests := release / "manifests").mkdir()
    shutil.copy(HERE / "manifests.yaml", manifests)
    examples = [file.read_text() for file in sorted((surfaces.SOURCE / "examples").glob("*.yaml"))]
    resources = {
        (each["kind"], each["metadata"]["name"]): each
        for text in examples
        for each in yaml.safe_load_all(text)
        if each["apiVersion"].startswith("wakeful.dev/")
    }
    save(
        manifests, "examples", {"apiVersion": "v1", "kind": "List", "items": [*resources.values()]}
    )
    cases = {
        "default": ("manifests", []),
        "changed": ("manifests/manifests.yaml", ["--values", HERE / "values.yaml"]),
        "rocm": (
            "manifests/manifests.yaml",
            [
                "--values",
                surfaces.SOURCE / "examples/values/rocm.yaml",
                "--set=modelCache.type=none",
            ],
        ),
    }
    for name, (path, flags) in cases.items():
        objects = yaml.safe_load_all(run(program("helm"), "template", surfaces.CHART, *flags))
        [text] = filter(None, (each.get("data", {}).get("installation.json") for each in objects))
        case = {"manifests": path, "installation": json.loads(text)}
        case["objects"] = surfaces.rendered(release / path, case["installation"])
        save(release, f"pods-{name}", case)


def record_wire(release):
    messages = {
        name: {
            "schema": wire.schema_of(name),
            "samples": [{"fields": each, "line": wire.to_line(name, each)} for each in samples],
        }
        for name, samples in wire.SAMPLES.items()
    }
    signer = Signer.generate()  # only its public key is kept
    tokens = {
        "public key": signer.public_key,
        "call": signer.headers("pod")["Authorization"],
        "assignment": signer.assignment_headers("pod", b"{}")["Authorization"],
    }
    save(release, "wire", {"messages": messages, "tokens": tokens})


def record_servers(release, scratch):
    requests = pod_requests()
    servers = describe_servers(release / "model", scratch, requests)
    save(release, "servers", {"pod requests": requests, "servers": servers})


def record_state(release, scratch, name, **variables):
    (folder := scratch / name).mkdir()
    with hub_environment(release / "model", scratch) as (_, environment):
        save(release, f"state-{name}", stored.fill(folder, environment | variables))
    if (database := folder / "state/jobs.db").exists():
        with closing(sqlite3.connect(database)) as connection:
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    skipped = shutil.ignore_patterns("logs", "*-wal", "*-shm")
    shutil.copytree(folder / "state", release / f"state-{name}", ignore=skipped)


def main():
    (release := RELEASED / version("wakeful")).mkdir()
    (release / "commit").write_text(run("git", "-C", surfaces.SOURCE, "rev-parse", "HEAD"))
    write_tiny_model(release / "model", dtype="bfloat16", max_position_embeddings=2048)
    record_surfaces(release)
    record_pods(release)
    record_wire(release)
    with tempfile.TemporaryDirectory() as scratch, Server() as postgresql:
        record_servers(release, Path(scratch))
        record_state(release, Path(scratch), "sqlite")
        url = asyncio.run(postgresql.new_database())
        record_state(release, Path(scratch), "postgresql", WAKEFUL_JOBS_DATABASE=url)
        dump = run(program("pg_dump"), "--no-owner", "--inserts", url)
        # pg_dump's comments and psql commands hold its own version and a random key.
        lines = [line for line in dump.splitlines() if line and not line.startswith(("--", "\\"))]
        (release / "jobs.postgresql.sql").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
