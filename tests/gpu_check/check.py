"""Runs the probe, the tests and the benchmark, each in a process that is killed at its deadline."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from tests.gpu_check.environment import ROOT
from tests.gpu_check.record import Outcome, Record, Result
from tests.gpu_check.report import BENCHMARK, Report

TESTS = "tests/runtime/engine"
_MAX_TEST_SECONDS = 90
_BENCHMARK_SHARE = 0.35
_PROBE = ["-m", "tests.gpu_check.probe"]
_BENCHMARK = ["-m", "benchmarks.gpu", "--runs=1"]
_PYTEST = [
    *("-m", "pytest", "-p", "tests.gpu_check.plugin", "-p", "no:cacheprovider"),
    *("-p", "pytest_asyncio.plugin", "-p", "pytest_timeout"),
    # A signal does not interrupt a call that waits for the GPU.
    *(f"--timeout={_MAX_TEST_SECONDS}", "--timeout-method=thread"),
    # This module has no device test, and its imports include the whole gateway's.
    f"--ignore={TESTS}/distributed/test_pod.py",
    *("--continue-on-collection-errors", "--tb=short", "-q"),
]


class Check:
    def __init__(
        self, scratch: Path, environment: dict[str, str], *, on_cpu: bool, keyword: str = ""
    ) -> None:
        self._environment, self._on_cpu, self._keyword = environment, on_cpu, keyword
        if on_cpu:
            self._environment = environment | {"CUDA_VISIBLE_DEVICES": ""}
        self._record = Record(scratch / "record.jsonl")
        self.report = Report(on_cpu=on_cpu, keyword=keyword)

    def run(self, deadline: float) -> None:
        began, reason = time.monotonic(), "the time ran out"
        try:
            if self._probe(deadline):
                # The tests give way to the benchmark, and then get whatever time it leaves.
                self._run_tests(deadline - _BENCHMARK_SHARE * (deadline - began))
                self._run_benchmark(deadline)
                self._run_tests(deadline)
            elif self.report.results:
                reason = "the environment cannot run it"
        except KeyboardInterrupt:
            reason = "the check was interrupted"
        progress, results = self._record.read(), self.report.results
        results |= progress.results
        if progress.planned == []:
            results[TESTS] = Result(Outcome.FAILED, "No test was selected.")
        for name in [*([TESTS] if progress.planned is None else progress.planned), BENCHMARK]:
            results.setdefault(name, Result(Outcome.LEFT_OUT, reason))
        self.report.seconds = time.monotonic() - began

    def _run_tests(self, deadline: float) -> None:
        """A test that ends its process has failed, and a new process runs the rest."""
        # The fixtures above `tests/runtime` start servers, whose clients need not be installed.
        command = [*_PYTEST, TESTS, f"--confcutdir={Path(TESTS).parent}", "-k", self._keyword]
        command += [f"--record={self._record.path}", *["--emulated"] * self._on_cpu]
        while not (before := self._record.read()).is_complete and TESTS not in before.results:
            self._record.start(None)
            status, output = self._run("the tests", command, deadline)
            if status is None:
                return
            after = self._record.read()
            is_stuck = after.results == before.results and not after.is_complete
            if after.running or is_stuck:
                detail = f"{output}\nThe process ended with status {status}."
                self._record.finish(after.running or TESTS, Result(Outcome.FAILED, detail))

    def _probe(self, deadline: float) -> bool:
        status, output = self._run("torch", _PROBE, deadline)
        if status is None:
            return False
        if status == 0:
            described = next(line for line in output.splitlines() if line.startswith('{"Python"'))
            self.report.environment = json.loads(described) | self.report.environment
            if self._on_cpu or "GPUs" in self.report.environment:
                return True
            output = output.replace(described, "") + "torch sees no CUDA device."
        self.report.results["The environment"] = Result(Outcome.FAILED, output)
        return False

    def _run_benchmark(self, deadline: float) -> None:
        if self._keyword:
            self.report.results[BENCHMARK] = Result(Outcome.SKIPPED, "-k selects only tests")
            return
        command = [*_BENCHMARK, *["--tiny"] * self._on_cpu]
        status, output = self._run("the benchmark", command, deadline)
        if status is not None:
            outcome = Outcome.FAILED if status else Outcome.PASSED
            self.report.results[BENCHMARK] = Result(outcome, output)

    def _run(self, what: str, arguments: list[str], deadline: float) -> tuple[int | None, str]:
        """Returns Python's exit status, or None if the deadline came first, and its output."""
        if (seconds := deadline - time.monotonic()) <= 0:
            return None, ""
        print(f"Running {what}, for up to {seconds:.0f} s.", flush=True)
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            process = subprocess.Popen(
                [sys.executable, *arguments],
                cwd=ROOT,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=0,
            )
            try:
                status = process.wait(seconds)
            except subprocess.TimeoutExpired:
                status = None
            finally:
                # The group includes a sharded model's workers. One that is stuck in the driver
                # may never exit, so the wait is short.
                with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                    os.killpg(process.pid, signal.SIGKILL)
                    process.wait(2)
            log.seek(0)
            return status, log.read()
