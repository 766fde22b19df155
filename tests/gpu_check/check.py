"""Runs the probe, the tests and the benchmark, each in a process that is killed at its deadline."""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from tests.gpu_check.environment import ROOT
from tests.gpu_check.record import Outcome, Record, Result
from tests.gpu_check.report import BENCHMARK, FIRST_FIGURES, Report

TESTS = "tests/runtime/engine"
_MAX_TEST_SECONDS = 90
# Four formats, each with its kernels to check and compile and 64,000 tokens to generate.
_BENCHMARK_SHARE = 0.55
_POLL_SECONDS = 0.2
_MAX_JOBS = 8
# A process with a CUDA context, and at times a second one that checks its kernels.
_GPU_GIB_PER_JOB = 4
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
        self,
        scratch: Path,
        environment: dict[str, str],
        *,
        on_cpu: bool,
        keyword: str = "",
        jobs: int | None = None,
    ) -> None:
        """The tests spend most of their time compiling, so `jobs` processes share them."""
        self._environment, self._on_cpu, self._keyword = environment, on_cpu, keyword
        if on_cpu:
            self._environment = environment | {"CUDA_VISIBLE_DEVICES": ""}
        self._scratch, self._jobs = scratch, jobs
        self._records: list[Record] = []
        self._is_interrupted = False
        self.report = Report(on_cpu=on_cpu, keyword=keyword)

    def run(self, deadline: float) -> None:
        began, reason = time.monotonic(), "the time ran out"
        try:
            if self._probe(deadline):
                jobs = range(self._jobs or _default_jobs(self.report.environment))
                self._records = [Record(self._scratch / f"record-{n}.jsonl") for n in jobs]
                # The tests give way to the benchmark, and then get whatever time it leaves.
                self._run_tests(deadline - _BENCHMARK_SHARE * (deadline - began))
                self._run_benchmark(deadline)
                self._run_tests(deadline)
            elif self.report.results:
                reason = "the environment cannot run it"
        except KeyboardInterrupt:
            reason = "the check was interrupted"
        shares, results = [each.read() for each in self._records], self.report.results
        for progress in shares:
            results |= progress.results
        if shares and all(progress.planned == [] for progress in shares):
            results[TESTS] = Result(Outcome.FAILED, "No test was selected.")
        for planned in [progress.planned for progress in shares] or [None]:
            for name in [TESTS] if planned is None else planned:
                results.setdefault(name, Result(Outcome.LEFT_OUT, reason))
        results.setdefault(BENCHMARK, Result(Outcome.LEFT_OUT, reason))
        self.report.seconds = time.monotonic() - began

    def _run_tests(self, deadline: float) -> None:
        with ThreadPoolExecutor(len(self._records)) as threads:
            try:
                list(threads.map(lambda n: self._run_share(n, deadline), range(len(self._records))))
            except KeyboardInterrupt:
                self._is_interrupted = True
                raise

    def _run_share(self, index: int, deadline: float) -> None:
        """A test that ends its process has failed, and a new process runs the rest."""
        record, count = self._records[index], len(self._records)
        # The fixtures above `tests/runtime` start servers, whose clients need not be installed.
        command = [*_PYTEST, TESTS, f"--confcutdir={Path(TESTS).parent}", "-k", self._keyword]
        command += [f"--record={record.path}", f"--share={index}/{count}"]
        command += [f"--basetemp={self._scratch}/tests-{index}", *["--emulated"] * self._on_cpu]
        what = f"the tests ({index + 1} of {count})"
        shared_kernels = {"TRITON_CACHE_DIR": str(self._scratch / "triton")}
        while not (before := record.read()).is_complete and TESTS not in before.results:
            record.start(None)
            status, output = self._run(what, command, deadline, shared_kernels)
            if status is None:
                return
            after = record.read()
            is_stuck = after.results == before.results and not after.is_complete
            if after.running or is_stuck:
                detail = f"{output}\nThe process ended with status {status}."
                record.finish(after.running or TESTS, Result(Outcome.FAILED, detail))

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
        elif output:
            self.report.results[FIRST_FIGURES] = Result(Outcome.PASSED, output)

    def _run(
        self,
        what: str,
        arguments: list[str],
        deadline: float,
        variables: dict[str, str] | None = None,
    ) -> tuple[int | None, str]:
        """Returns Python's exit status, or None if the deadline came first, and its output."""
        if (seconds := deadline - time.monotonic()) <= 0:
            return None, ""
        print(f"Running {what}, for up to {seconds:.0f} s.", flush=True)
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            process = subprocess.Popen(
                [sys.executable, *arguments],
                cwd=ROOT,
                env=(variables or {}) | self._environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=0,
            )
            try:
                status = None
                while status is None and time.monotonic() < deadline and not self._is_interrupted:
                    with suppress(subprocess.TimeoutExpired):
                        status = process.wait(_POLL_SECONDS)
            finally:
                # The group includes a sharded model's workers. One that is stuck in the driver
                # may never exit, so the wait is short.
                with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                    os.killpg(process.pid, signal.SIGKILL)
                    process.wait(2)
            log.seek(0)
            return status, log.read()


def _default_jobs(environment: dict[str, str]) -> int:
    sizes = re.findall(r"(\d+) GiB", environment.get("GPUs", ""))
    by_memory = [int(size) // _GPU_GIB_PER_JOB for size in sizes]
    return max(min(_MAX_JOBS, len(os.sched_getaffinity(0)) // 2, *by_memory), 1)
