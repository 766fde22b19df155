"""Whatever a kernel's check does, the replica lives, and its verdict is kept if it will hold."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from tests.runtime.engine.ops.triton import faulty
from tests.runtime.engine.ops.triton.launches import H100
from wakeful_runtime.engine.ops import triton as switch
from wakeful_runtime.engine.ops.torch import cuda
from wakeful_runtime.engine.ops.triton import Card, checks

pytestmark = pytest.mark.slow

CPU, CARD = torch.device("cpu"), torch.device("cuda", 0)


@pytest.fixture
def replica(tmp_path, monkeypatch):
    """Each call begins a new replica on the same model cache. Returns a way to ask for verdicts."""
    monkeypatch.setenv("WAKEFUL_KERNEL_CACHE_DIR", str(tmp_path / "kept"))
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))

    def replica(name, device=CPU):
        (tmp_path / name).mkdir()
        monkeypatch.setenv("WAKEFUL_GPU_WORKSPACE", str(tmp_path / name))
        ask = checks.failure_of.__wrapped__
        return lambda how: ask(checks.Check(faulty.__name__, device, (how, str(tmp_path / "log"))))

    return replica


def runs(tmp_path):
    return (tmp_path / "log").read_text().splitlines()


def test_a_fault_or_a_crash_ends_only_the_child_and_happens_once(replica, tmp_path, device):
    ask = replica("first", device)
    with checks.isolated():
        verdicts = {how: ask(how) for how in ("works", "faults", "crashes")}
    assert verdicts["works"] is None
    assert verdicts["faults"].startswith("it faulted the GPU: CUDA error")
    assert verdicts["crashes"] == "its check ended by SIGABRT"
    cuda.check_alive(device)
    ask = replica("second", device)
    with checks.isolated():
        assert {how: ask(how) for how in verdicts} == verdicts
    assert runs(tmp_path) == list(verdicts)


def test_a_check_that_hangs_is_killed(replica, monkeypatch):
    monkeypatch.setattr(checks, "_MAX_CHECK_SECONDS", 0.1)
    with checks.isolated():
        assert replica("first")("hangs") == "its check took over 0.1 s"


@pytest.fixture
def no_child(monkeypatch):
    from wakeful_runtime.engine.ops.triton.check_process import judge

    monkeypatch.setattr(checks._Child, "run", lambda _, check: judge(check))
    with checks.isolated():
        yield


def test_ranks_share_a_failure_that_the_next_replica_does_not(replica, tmp_path, no_child):
    with ThreadPoolExecutor(4) as ranks:
        assert set(ranks.map(replica("first"), ["has no room"] * 4)) == {"CUDA out of memory"}
    assert len(runs(tmp_path)) == 1
    replica("second")("has no room")
    assert len(runs(tmp_path)) == 2


@pytest.mark.parametrize("change", ["nothing", "the card", "the release", "damage"])
def test_a_verdict_is_of_one_card_and_release(replica, tmp_path, monkeypatch, no_child, change):
    replica("first")("is wrong")
    if change == "the card":
        monkeypatch.setattr(cuda, "card_name", lambda _: "NVIDIA L4")
    elif change == "the release":
        monkeypatch.setattr(checks, "release_digest", lambda: "newer")
    elif change == "damage":
        next((tmp_path / "kept/verdicts").iterdir()).write_text('{"fail')
    assert replica("second")("is wrong") == "its result is off by 50.0%"
    assert len(runs(tmp_path)) == 1 + (change != "nothing")


def test_a_cache_that_cannot_be_written_costs_only_time(replica, tmp_path, no_child, caplog):
    (tmp_path / "kept").touch()
    assert replica("first")("works") is None
    assert "Each start checks its kernels anew" in caplog.text


FALLBACKS = {
    "an old card": (Card(75, 40), "native", "it needs an Ampere or newer GPU"),
    "by choice": (H100, "torch", "WAKEFUL_KERNELS is torch"),
    "no Triton": (H100, "native", "Triton is not installed"),
}


@pytest.mark.parametrize(("card", "kernels", "why"), FALLBACKS.values(), ids=list(FALLBACKS))
def test_a_fallback_is_reported_once_with_its_cause(
    replica, monkeypatch, caplog, card, kernels, why
):
    replica("first")
    monkeypatch.setenv("WAKEFUL_KERNELS", kernels)
    monkeypatch.setitem(sys.modules, "triton", None)
    monkeypatch.setattr(checks, "_load_triton", checks._load_triton.__wrapped__)
    monkeypatch.setattr(switch, "_real_card", lambda _: card)
    monkeypatch.setattr(cuda, "fallbacks", {})
    assert [switch.is_usable("attention", CARD, n) for n in (1, 2)] == [False, False]
    said = f"The attention kernel cannot be used here ({why}), so {switch.KERNELS['attention']}."
    assert list(cuda.fallbacks) == caplog.messages == [said]


def test_a_missing_compiler_is_named(tmp_path):
    # Triton builds its launcher when it makes its driver, which it does only if there is a GPU.
    script = """
import torch, triton
from triton.backends.nvidia.driver import CudaDriver
from wakeful_runtime.engine.ops.triton import checks
CudaDriver.is_active = staticmethod(lambda: True)
import os
os.environ["PATH"] = ""
print(checks.start_triton())
os.environ["CC"] = "/bin/false"
print(checks._load_triton.__wrapped__())
"""
    variables = {name: x for name, x in os.environ.items() if name not in ("CC", "WAKEFUL_KERNELS")}
    variables |= {"TRITON_LIBCUDA_PATH": str(tmp_path), "TRITON_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-c", script]
    missing, failing = subprocess.check_output(command, env=variables, text=True).splitlines()
    assert missing.startswith("Triton cannot start: Failed to find C compiler")
    assert failing == "/bin/false failed to build Triton's launcher, which needs Python.h"
