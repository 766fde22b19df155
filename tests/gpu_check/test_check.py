"""The check reports truly, whatever its processes do. Here they are small and have no torch."""

import json
import sys
import time
import zipfile

import pytest

from tests.gpu_check import check, environment
from tests.gpu_check.record import Outcome, Record
from tests.gpu_check.report import BENCHMARK, FIRST_FIGURES

pytestmark = pytest.mark.slow

HEAD = "import os, signal, time, pytest\npytestmark = pytest.mark.gpu\n"
WITH_A_GPU = {"Python": "3", "GPUs": "A card"}


@pytest.fixture
def run_check(tmp_path, monkeypatch):
    def run(
        files, *, found=WITH_A_GPU, benchmark="print('9 tokens a second')", seconds=200, jobs=1
    ):
        for name, source in files.items():
            (path := tmp_path / "suite" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(source)
        monkeypatch.setattr(check, "TESTS", str(tmp_path / "suite"))
        monkeypatch.setattr(check, "_PROBE", ["-c", f"print({json.dumps(found)!r})"])
        monkeypatch.setattr(check, "_BENCHMARK", ["-c", benchmark])
        variables, _ = environment.prepare_environment(tmp_path, tmp_path / "wheels")
        checking = check.Check(tmp_path, variables, on_cpu=False, jobs=jobs)
        checking.run(time.monotonic() + seconds)
        return checking.report

    return run


def outcomes(report):
    return [(name.split("::")[-1].split("/")[-1], x.outcome) for name, x in report.results.items()]


def test_a_crash_costs_one_test_and_the_kernels_come_first(run_check):
    others = """
def test_crashes(): os._exit(9)
def test_fails(): assert 1 == 2
def test_skips(): pytest.skip("the card is old")
"""
    report = run_check(
        {
            "a/test_others.py": HEAD + others,
            "a/ops/test_kernels.py": HEAD + "def test_passes(): pass",
            "test_broken.py": "import no_such_package",
            "test_host.py": "def test_needs_no_gpu(): pass",
        }
    )
    assert outcomes(report) == [
        (BENCHMARK, Outcome.PASSED),
        ("test_broken.py", Outcome.FAILED),
        ("test_passes", Outcome.PASSED),
        ("test_crashes", Outcome.FAILED),
        ("test_fails", Outcome.FAILED),
        ("test_skips", Outcome.SKIPPED),
    ]
    text = report.render()
    assert text.startswith("# GPU check: failed\n\n3 failed, 0 left out, 1 skipped, 2 passed")
    for part in ("status 9", "1 == 2", "no_such_package", "the card is old", "9 tokens", "A card"):
        assert part in text


def test_a_sound_gpu_passes(run_check):
    assert run_check({"test_a.py": HEAD + "def test_a(): pass"}).verdict == "passed"


def test_processes_share_the_tests_and_each_runs_once(run_check, tmp_path):
    test = f"""
@pytest.mark.parametrize("n", range(3))
def test_a(n):
    with open({str(tmp_path / "log")!r}, "a") as log:
        print(n, os.getpid(), file=log)
"""
    report = run_check({"test_a.py": HEAD + test}, jobs=2)
    runs = dict(lines := [line.split() for line in (tmp_path / "log").read_text().splitlines()])
    assert (report.verdict, len(report.results), len(lines)) == ("passed", 4, 3)
    assert runs["0"] == runs["2"] != runs["1"]


def test_a_benchmark_that_is_cut_short_keeps_its_first_figures(tmp_path, monkeypatch):
    checking = check.Check(tmp_path, {}, on_cpu=False, jobs=1)
    monkeypatch.setattr(checking, "_probe", lambda _: True)
    monkeypatch.setattr(checking, "_run", lambda *_: (None, "9 tokens a second"))
    checking.run(time.monotonic())
    assert checking.report.results[FIRST_FIGURES].detail == "9 tokens a second"
    assert checking.report.results[BENCHMARK].outcome is Outcome.LEFT_OUT


def test_what_outlasts_the_deadline_is_left_out(run_check, monkeypatch):
    monkeypatch.setattr(check.Check, "_probe", lambda *_: True)
    hang = "import time; time.sleep(250)"
    report = run_check({"test_a.py": hang}, benchmark=hang, seconds=0.5)
    assert outcomes(report) == [("suite", Outcome.LEFT_OUT), (BENCHMARK, Outcome.LEFT_OUT)]
    assert report.verdict == "incomplete"
    assert "Because the time ran out" in report.render()


def test_without_a_gpu_it_fails_and_runs_nothing(run_check):
    report = run_check({}, found={"Python": "3"})
    assert report.verdict == "failed"
    assert [outcome for _, outcome in outcomes(report)[1:]] == [Outcome.LEFT_OUT] * 2
    assert "torch sees no CUDA device" in report.render()


def test_a_pytest_that_cannot_start_is_not_tried_again(run_check):
    report = run_check({"conftest.py": "import no_such_package"})
    assert ("suite", Outcome.FAILED) in outcomes(report)
    assert "no_such_package" in report.render()


def test_a_record_outlives_a_writer_that_was_killed(tmp_path):
    (tmp_path / "record").write_text('["plan", ["a", "b"]]\n["finish", "a", "pas')
    (record := Record(tmp_path / "record")).start("a")
    progress = record.read()
    assert (progress.planned, progress.results, progress.running) == (["a", "b"], {}, "a")


def test_only_the_wheels_that_this_python_lacks_are_unpacked(tmp_path):
    own = "{}.{}".format(*sys.version_info)
    for folder, name in [(own, "lacking-1"), (own, f"pytest-{pytest.__version__}"), ("2.7", "a-1")]:
        (tmp_path / folder).mkdir(exist_ok=True)
        with zipfile.ZipFile(tmp_path / folder / f"{name}-py3-none-any.whl", "w") as wheel:
            wheel.writestr(f"{name}.py", "")
    variables, unpacked = environment.prepare_environment(tmp_path, tmp_path)
    assert unpacked == ["lacking 1"]
    assert [each.name for each in (tmp_path / "site").iterdir()] == ["lacking-1.py"]
    assert variables["PYTHONPATH"].startswith(str(tmp_path / "site"))
