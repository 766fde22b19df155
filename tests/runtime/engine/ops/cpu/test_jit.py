import ctypes
from dataclasses import replace

import pytest
from llvmlite import ir

from tests.runtime.engine.ops.cpu.helpers import PROCESSORS
from wakeful_runtime.engine.ops.cpu.kernels import jit
from wakeful_runtime.engine.ops.cpu.kernels.dsl import ADDRESS, I64, VOID, Pointer, constant
from wakeful_runtime.engine.ops.cpu.kernels.target import host_target


@pytest.fixture
def start(monkeypatch, tmp_path):
    """Does what a new process would, and says whether it had to compile."""
    monkeypatch.setenv("WAKEFUL_KERNEL_CACHE_DIR", str(tmp_path / "kernels"))

    def start(target=None):
        written, result = [], ctypes.c_int64()

        def write(out):
            written.append(True)
            Pointer(out, I64).store(constant(42))

        monkeypatch.setattr(jit, "_engines", {})
        code = jit.address_of(
            "answer", target or host_target(), ir.FunctionType(VOID, [ADDRESS]), write
        )
        ctypes.CFUNCTYPE(None, ctypes.c_void_p)(code)(ctypes.byref(result))
        assert result.value == 42
        return bool(written)

    return start


def test_code_is_cached_for_each_processor_and_each_version_of_the_source(start, monkeypatch):
    assert [start(), start()] == [True, False]
    assert start(replace(host_target(), cpu="generic"))
    monkeypatch.setattr(jit, "_source_digest", lambda: "another release")
    monkeypatch.setattr(
        jit, "_key_prefix", jit._key_prefix.__wrapped__
    )  # which a process works out once
    assert start()


def test_a_damaged_file_is_replaced(start, tmp_path):
    start()
    (cached,) = (tmp_path / "kernels").iterdir()
    cached.write_bytes(cached.read_bytes()[:-9])
    assert [start(), start()] == [True, False]


def test_a_cache_that_cannot_be_written_costs_one_warning(start, tmp_path, caplog):
    (tmp_path / "kernels").write_text("not a folder")
    assert [start(), start()] == [True, True]
    assert caplog.text.count("compiled at each start") == 1


@pytest.mark.parametrize("case", PROCESSORS.values(), ids=list(PROCESSORS))
def test_choices_follow_the_processor(case):
    target, *expected = case
    torch_wins = target.prefers_torch("bfloat16", rows=256)
    cache = target.cache_format("bfloat16")
    assert [target.lanes, cache, target.multiplies_bfloat16, torch_wins] == expected
    assert not target.prefers_torch("bfloat16", rows=1)
    assert not target.prefers_torch("int8", rows=256)
