"""Runs the `wakeful` command as a user does, and waits for what it prints."""

import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from tests.tiny_models import write_tiny_model

WAKEFUL = Path(sys.executable).with_name("wakeful")
_TIMEOUT_S = 120


class Command:
    """A running `wakeful`, in a process group of its own, as a shell would start it."""

    def __init__(self, arguments, log, environment):
        self._log, self._seen = log, 0
        with log.open("wb") as file:
            self.process = subprocess.Popen(
                [WAKEFUL, *map(str, arguments)],
                env=os.environ | environment,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                cwd=log.parent,
                process_group=0,
            )

    @property
    def output(self):
        return self._log.read_text()

    def expect(self, pattern):
        """Waits for the pattern to be printed, after whatever was last expected."""
        deadline = time.monotonic() + _TIMEOUT_S
        while True:
            has_ended = self.process.poll() is not None
            if match := re.compile(pattern).search(self.output, self._seen):
                self._seen = match.end()
                return match
            assert not has_ended, f"ended without {pattern!r}:\n{self.output}"
            assert time.monotonic() < deadline, f"never printed {pattern!r}:\n{self.output}"
            time.sleep(0.05)

    def children(self):
        return psutil.Process(self.process.pid).children()

    def press_ctrl_c(self):
        os.killpg(self.process.pid, signal.SIGINT)


@pytest.fixture
def start(tmp_path):
    commands = []

    def start_command(*arguments, **environment):
        log = tmp_path / f"command-{len(commands)}.log"
        own = {"XDG_STATE_HOME": str(tmp_path / "state"), "WAKEFUL_THREADS": "1"}
        commands.append(Command(arguments, log, own | environment))
        return commands[-1]

    yield start_command
    for command in commands:
        command.process.kill()
        command.process.wait()
    for command in commands:
        assert "Traceback" not in command.output


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Its context is long enough for a stream to last until it is cancelled."""
    return write_tiny_model(tmp_path_factory.mktemp("tiny"), max_position_embeddings=2**15)
