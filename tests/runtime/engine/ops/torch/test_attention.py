"""FlashAttention is right over thousands of keys, or its self-test says that it is not."""

import pytest
import torch

from tests.runtime.engine import cuda_emulation
from tests.runtime.engine.devices import NEEDS_PAGED_FLASH
from wakeful_runtime.engine.ops.interface import AttentionSpec
from wakeful_runtime.engine.ops.torch.attention import FlashAttention, choose_attention_backend

pytestmark = NEEDS_PAGED_FLASH


def spec(num_heads, num_kv_heads, **fields):
    return AttentionSpec(
        num_heads=num_heads, num_kv_heads=num_kv_heads, head_dim=64, scale=0.125, **fields
    )


SPECS = {
    "grouped heads": spec(10, 2),
    "a KV head for each head": spec(4, 4),
    "a window": spec(4, 2, sliding_window=128),
    "sinks": spec(4, 2, has_sinks=True),
}


@pytest.mark.parametrize("spec", SPECS.values(), ids=list(SPECS))
def test_flash_attention_passes_its_self_test(device, needs, spec):
    needs(8, 0)
    assert type(choose_attention_backend([spec], torch.float16, device)) is FlashAttention


@pytest.mark.parametrize("spec", SPECS.values(), ids=list(SPECS))
def test_the_self_test_is_long_enough_to_find_a_wrong_split(simulated, monkeypatch, caplog, spec):
    def splits_as_it_likes(*arguments, **options):
        return cuda_emulation.flash_attention(*arguments, **options | {"num_splits": None})

    monkeypatch.setitem(cuda_emulation.KERNELS, "_flash_attention_forward", splits_as_it_likes)
    assert type(choose_attention_backend([spec], torch.float16, simulated)) is not FlashAttention
    assert "its result is off by" in caplog.text


def test_only_decoding_with_grouped_heads_may_split(simulated, monkeypatch):
    def record(*arguments, **options):
        splits.add((arguments[5] == 1, options.get("num_splits")))
        return cuda_emulation.flash_attention(*arguments, **options)

    splits = set()
    monkeypatch.setitem(cuda_emulation.KERNELS, "_flash_attention_forward", record)
    choose_attention_backend([SPECS["grouped heads"]], torch.float16, simulated)
    assert splits == {(True, None), (False, 1)}
