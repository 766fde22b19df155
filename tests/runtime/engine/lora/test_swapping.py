"""Adapters that come and go while a runner serves, against peft."""

import gc
import weakref
from dataclasses import replace

import pytest

from tests.runtime.engine.checkpoints import schedule
from tests.runtime.engine.lora.adapters import (
    ALL,
    ENDS,
    UNEVEN,
    check_mixed_batch,
    check_swapping,
    load_with,
    references,
    write_adapters,
)
from wakeful_api.contract.errors import FatalError
from wakeful_runtime.engine.ops.cpu.kernels.lora import PackedLoRA
from wakeful_runtime.engine.ops.cpu.lora import CpuLoRAStack
from wakeful_runtime.engine.startup import budget
from wakeful_runtime.utils.machine import Memory
from wakeful_runtime.utils.units import GIB, MIB

DENSE = {"target_modules": ["dense", "lm_head"]}
CASES = {
    "native": ("qwen2", {}, [UNEVEN, ALL, ENDS]),
    "on transformers' layers": ("gemma2", {}, [UNEVEN, ENDS]),
    "unbatched": ("falcon", {"alibi": True}, [DENSE, ALL]),
}


@pytest.mark.slow
@pytest.mark.parametrize(("family", "overrides", "kinds"), CASES.values(), ids=list(CASES))
def test_adapters_come_and_go(tiny, tmp_path, family, overrides, kinds):
    folder = tiny(family, **overrides)
    adapters = write_adapters(tmp_path, folder, kinds)
    check_swapping(load_with(folder, {}), adapters, references(folder, adapters))


def test_a_removed_adapter_is_freed_and_one_that_fails_halfway_leaves_nothing(
    tiny, tmp_path, monkeypatch
):
    folder = tiny("qwen2")
    adapters = write_adapters(tmp_path, folder, [UNEVEN, ALL])
    runner, logits = load_with(folder, {"a0": adapters["a0"]}), references(folder, adapters)
    before, add, calls = runner.info, CpuLoRAStack.add, iter(range(99))

    def add_a_few(*arguments):
        if next(calls) == 5:
            raise MemoryError
        return add(*arguments)

    monkeypatch.setattr(CpuLoRAStack, "add", add_a_few)
    with pytest.raises(MemoryError):
        runner.add_adapter("a1", adapters["a1"])
    assert runner.info == before
    check_mixed_batch(runner, ["a0"], logits)

    packed, pack = [], PackedLoRA.of

    def watch(*arguments):
        packed.append(weakref.ref((result := pack(*arguments)).lora_b))
        return result

    monkeypatch.setattr(PackedLoRA, "of", watch)
    gc.disable()  # A cycle would keep the weights for as long as the collector does not come.
    try:
        runner.add_adapter("a1", adapters["a1"])
        runner.forward([schedule(runner, 0, [5], 0, [0], 1, adapter="a1")])
        assert {each() is None for each in packed} == {False}
        runner.remove_adapter("a1")
        assert {each() is None for each in packed} == {True}
    finally:
        gc.enable()


ROOM = {
    "beside a cache that took 80% of what a limit leaves": (False, 8 * GIB, 4 * GIB, 0, 512 * MIB),
    "less what others have taken since": (False, 8 * GIB, 4 * GIB, 512 * MIB, 256 * MIB),
    "without a limit, in the machine's memory": (False, None, 4 * GIB, 0, 8 * GIB),
    "on a GPU, in half the bytes and 7% of its memory": (True, None, 900 * MIB, 0, 140 * MIB),
}


@pytest.mark.parametrize(
    ("on_gpu", "limit", "cache", "added", "most"), ROOM.values(), ids=list(ROOM)
)
def test_a_later_adapter_gets_what_the_cache_has_left(
    tiny, monkeypatch, on_gpu, limit, cache, added, most
):
    monkeypatch.setattr(budget, "read_memory", lambda: Memory(limit, 16 * GIB, GIB))
    info = replace(load_with(tiny("qwen2"), {}).info, dtype="bfloat16")
    plan = budget.KVCachePlan([1], [0], 1, 16, total_bytes=cache, affordable_bytes=cache)
    budget.check_adapter_fits("a", most - MIB, info, plan, added_bytes=added, on_gpu=on_gpu)
    with pytest.raises(FatalError, match=r"OutOfMemory: The adapter a needs .* has left"):
        budget.check_adapter_fits("a", most + MIB, info, plan, added_bytes=added, on_gpu=on_gpu)
