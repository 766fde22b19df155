"""A pytest plugin that picks and orders the device tests, and records each result at once.

A run leaves out the tests that its record already has results for, so it continues an earlier one.
"""

import sys
from pathlib import Path

import pytest

from tests.gpu_check.record import Outcome, Record, Result

# A fault in an earlier group explains failures in the later ones. All other tests come last.
_ORDER = (
    "/ops/triton/",
    "/ops/",
    "/runners/test_cuda_graphs.py",
    "/runners/test_torch.py",
    "/sample/",
    "/startup/",
    "/test_async_scheduling.py",
    "/models/",
    "/runners/test_grouped_experts.py",
    "/test_torch_serving.py",
)
# The fixtures' values with which the same tests run without a GPU.
_EMULATIONS = {"device": "simulated", "kernel_device": "interpreted"}


def pytest_addoption(parser):
    parser.addoption("--record", type=Path)
    parser.addoption("--share", help="INDEX/COUNT: every COUNT-th test, from that index")
    parser.addoption("--emulated", action="store_true")


def pytest_configure(config):
    index, count = map(int, config.getoption("share").split("/"))
    record, is_emulated = Record(config.getoption("record")), config.getoption("emulated")
    recorder = Recorder(record, slice(index, None, count), is_emulated)
    config.pluginmanager.register(recorder)


class Recorder:
    def __init__(self, record, share, is_emulated):
        self._record, self._share, self._is_emulated = record, share, is_emulated
        self._reports = []

    def pytest_collectreport(self, report):
        if not report.passed:
            self._record.finish(report.nodeid, _result([report]))

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items):
        chosen = sorted(filter(self._is_chosen, items), key=_rank)[self._share]
        self._record.plan([item.nodeid for item in chosen])
        finished = self._record.read().results
        items[:] = [item for item in chosen if item.nodeid not in finished]

    def pytest_runtest_logstart(self, nodeid):
        self._reports = []
        self._record.start(nodeid)

    def pytest_runtest_logreport(self, report):
        self._reports.append(report)

    def pytest_runtest_logfinish(self, nodeid):
        self._record.finish(nodeid, result := _result(self._reports))
        if result.outcome is Outcome.FAILED and _has_gpu_failed():
            pytest.exit("After a fault on the GPU, only a new process can use it.")

    def _is_chosen(self, item):
        if self._is_emulated:
            params = item.callspec.params if hasattr(item, "callspec") else {}
            compiles = "/ops/triton/" in item.nodeid and "card" in params
            return compiles or any(params.get(name) == x for name, x in _EMULATIONS.items())
        return item.get_closest_marker("gpu") is not None


def _rank(item):
    return next((n for n, part in enumerate(_ORDER) if part in item.nodeid), len(_ORDER))


def _result(reports):
    """One result for a test's setup, call and teardown."""
    if failed := [report for report in reports if report.failed]:
        return Result(Outcome.FAILED, f"{failed[0].caplog}\n{failed[0].longreprtext}")
    if skipped := [report for report in reports if report.skipped]:
        reason = getattr(skipped[0], "wasxfail", None) or skipped[0].longrepr[2]
        return Result(Outcome.SKIPPED, reason.removeprefix("Skipped: "))
    return Result(Outcome.PASSED)


def _has_gpu_failed():
    torch = sys.modules.get("torch")
    try:
        if torch and torch.cuda.is_initialized():
            torch.cuda.synchronize()
    except RuntimeError:
        return True
    return False
