"""Real servers for the real clients. Each is started once, by the first test that needs it."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock

from tests.cli.samples import endpoint
from tests.clients.servers import SMOLLM, Gateway, running_command, serving
from tests.clients.tides import tides_gateway

_UV = Path(sys.executable).with_name("uv")


@pytest.fixture(scope="session")
def served(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("served"), SMOLLM, "--kv-cache-size", "512Mi") as server:
        yield server


@pytest.fixture(scope="session")
def gateway(tmp_path_factory):
    """A `wakeful up` whose one endpoint, `chat`, has the same model and sleeps after a second."""
    folder = tmp_path_factory.mktemp("gateway")
    manifest = folder / "chat.yaml"
    manifest.write_text(endpoint("chat", model=SMOLLM, autoscaling={"idleTimeout": "1s"}))
    with running_command(folder, "up", "-f", manifest) as command:
        url = command.expect(r"Gateway: +(\S+)/v1")[1]
        command.expect("chat: Ready")
        yield Gateway(url, "chat", command)


@pytest.fixture(scope="session")
def scripted(tmp_path_factory):
    with tides_gateway(tmp_path_factory.mktemp("tides")) as gateway:
        yield gateway


def _python_with(requirement, cache):
    """Runs scripts where only this client is installed: it cannot live beside our own packages."""
    folder = cache.mkdir("clients") / re.sub(r"\W+", "-", requirement)
    python, is_complete = folder / "bin/python", folder / "complete"
    with FileLock(f"{folder}.lock"):
        if not (is_complete.exists() and python.exists()):
            subprocess.run([_UV, "venv", "-q", "--clear", "-p", sys.executable, folder], check=True)
            subprocess.run([_UV, "pip", "install", "-q", "-p", python, requirement], check=True)
            is_complete.touch()

    def run(script, *arguments):
        done = subprocess.run([python, "-c", script, *arguments], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.fixture(scope="session")
def with_old_openai(pytestconfig):
    return _python_with("openai==0.28.1", pytestconfig.cache)


@pytest.fixture(scope="session")
def with_text_generation(pytestconfig):
    return _python_with("text-generation==0.7.0", pytestconfig.cache)
