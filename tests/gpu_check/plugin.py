"""A pytest plugin that picks and orders the device tests, and records each result at once.

A run leaves out the tests that its record already has results for, so it continues an earlier one.
"""

import sys
from pathlib import Path

import pytest

from tests.gpu_check.record import Outcome, Record, Result

# A fault in an earlier group explains failures in the later ones. All other tests come last.
_ORDER = (
    "/ops/",
    "/runners/test_torch.py",
    "/sample/",
    "/models/",
    "/test_torch_serving.py",
)


def pytest_addoption(parser):
    parser.addoption("--record", type=Path)
    parser.addoption("--emulated", action="store_true")


def pytest_configure(config):
    recorder = Recorder(Record(config.getoption("record")), config.getoption("emulated"))
    config.pluginmanager.register(recorder)


class Recorder:
    def __init__(self, record, is_emulated):
        self._record, self._is_emulated = record, is_emulated
        self._reports = []

    def pytest_collectreport(self, report):
        if not report.passed:
            self._record.finish(report.nodeid, _result([report]))

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items):
        chosen = sorted(filter(self._is_chosen, items), key=_rank)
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
            return hasattr(item, "callspec") and item.callspec.params.get("device") == "simulated"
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
