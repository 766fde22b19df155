"""A process that runs one checkpoint after another, and says which slow imports they caused."""

import subprocess
import sys
from pathlib import Path

from tests.runtime.engine.fakes import make_sequence, run
from tests.runtime.engine.models.engines import allocated, start_engine
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_runtime.engine.runners.load import load_runner


class TorchlessProcess:
    """Starts at its first use, and again once an import has spoilt it for the next checkpoint."""

    def __init__(self):
        self._process = None

    def slow_imports(self, folder):
        self._process = self._process or subprocess.Popen(
            [sys.executable, "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=Path(__file__).parents[4],
        )
        print(folder, file=self._process.stdin, flush=True)
        answer = self._process.stdout.readline().split()
        if answer != ["ran"]:
            self.stop()
        assert answer[:1] == ["ran"], "the process failed"
        return answer[1:]

    def stop(self):
        if self._process:
            self._process.communicate()
            self._process = None


if __name__ == "__main__":
    for folder in map(str.strip, sys.stdin):
        runner = load_runner(Path(folder), RuntimeSettings(model=folder), threads=1)
        tokens, _ = run(start_engine(allocated(runner)), make_sequence(0, [5, 6, 7], 2))
        assert len(tokens[0]) == 2
        print("ran", *{"torch", "transformers"} & set(sys.modules), flush=True)
