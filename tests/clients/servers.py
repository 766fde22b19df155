"""Starts real servers for the real clients."""

import os
import signal
import subprocess
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass

import httpx2
from anyio.from_thread import start_blocking_portal

from tests.cli.commands import Command
from tests.programs import program
from tests.runtime.processes import eventually
from tests.runtime.replicas import running
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_api.http.server import bind, serve_app
from wakeful_runtime.entrypoints.standalone import ServerOptions, create_standalone_app

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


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
def running_command(folder, *arguments):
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
    with running_command(folder, "serve", model, "--threads", 1, *flags) as command:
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
