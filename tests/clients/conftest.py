"""Real servers for the real clients. Each is started once, by the first test that needs it."""

import os
import re
import signal
import subprocess
import sys
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx2
import pytest
from anyio.from_thread import start_blocking_portal

from tests.cli.conftest import Command
from tests.cli.samples import endpoint
from tests.programs import program
from tests.runtime.processes import eventually
from tests.runtime.replicas import running
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_api.http.server import bind, serve_app
from wakeful_runtime.entrypoints.standalone import ServerOptions, create_standalone_app

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
_UV = Path(sys.executable).with_name("uv")


@dataclass
class Server:
    url: str
    """With no `/v1` and no trailing slash."""
    model: str
    command: Command | None = None

    def post(self, path, body):
        return httpx2.post(self.url + path, json=body, timeout=120)

    def get(self, path):
        return httpx2.get(self.url + path, timeout=120)

    def curl(self, path, body):
        """Sends the text as `curl -d` does, which calls it a form."""
        arguments = [program("curl"), "--silent", "--show-error", self.url + path, "-d", body]
        return subprocess.check_output(arguments, text=True)


class Gateway(Server):
    def wait_until_asleep(self):
        eventually(
            lambda: self.get(f"/endpoints/{self.model}").json()["status"]["phase"] == "Sleeping"
        )


@contextmanager
def _running(folder, *arguments):
    environment = {"XDG_STATE_HOME": str(folder / "state"), "WAKEFUL_THREADS": "1"}
    command = Command([*arguments, "--port", 0], folder / "log", environment)
    try:
        yield command
    finally:
        if command.process.poll() is None:
            os.killpg(command.process.pid, signal.SIGKILL)
        command.process.wait()
    assert "Traceback" not in command.output, command.output


@contextmanager
def serving(folder, model, *flags):
    """A `wakeful serve` that is ready, with its log in the folder."""
    with _running(folder, "serve", model, "--threads", 1, *flags) as command:
        yield Server(command.expect(r"ready at (\S+)/v1")[1], str(model), command)


@contextmanager
def serving_here(model):
    """The same app in this process, for a model that needs torch: its import is then shared."""

    @asynccontextmanager
    async def listening():
        async with running(model) as replica:
            app = create_standalone_app(replica, RuntimeSettings(model=str(model)), ServerOptions())
            with bind("127.0.0.1", 0) as listener:
                async with serve_app(app, listener) as port:
                    yield port

    with start_blocking_portal() as loop, loop.wrap_async_context_manager(listening()) as port:
        yield Server(f"http://127.0.0.1:{port}", str(model))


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
    with _running(folder, "up", "-f", manifest) as command:
        url = command.expect(r"Gateway: +(\S+)/v1")[1]
        command.expect("chat: Ready")
        yield Gateway(url, "chat", command)


def _python_with(requirement, cache):
    """Runs scripts where only this client is installed: it cannot live beside our own packages."""
    folder = cache.mkdir("clients") / re.sub(r"\W+", "-", requirement)
    python, is_complete = folder / "bin/python", folder / "complete"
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
