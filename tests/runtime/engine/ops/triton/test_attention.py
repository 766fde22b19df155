"""Paged attention and the cache's write, against the plain torch code and on each card."""

import os
import re
from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.runtime.engine.devices import ON_A_GPU
from tests.runtime.engine.ops.triton.compiler import assert_compiles, variants
from tests.runtime.engine.ops.triton.interpreter import interpreted
from tests.runtime.engine.ops.triton.launches import A100, CARDS, H100, recorded
from wakeful_runtime.engine.ops import triton
from wakeful_runtime.engine.ops.interface import AttentionSpec, QKNorm, QueryScaling, Rope
from wakeful_runtime.engine.ops.kv_layout import KVCacheLayout
from wakeful_runtime.engine.ops.torch import cuda
from wakeful_runtime.engine.ops.torch.attention import TorchKVCache, choose_attention_backend
from wakeful_runtime.engine.ops.torch.batch import DeviceBatch
from wakeful_runtime.engine.ops.torch.gather_attention import GatherAttention
from wakeful_runtime.engine.ops.torch.rope import DeviceRope, Rotation
from wakeful_runtime.engine.ops.triton import attention, paged_attention
from wakeful_runtime.engine.ops.triton.attention import TritonAttention, compare

pytestmark = pytest.mark.slow

F32, F16, BF16 = torch.float32, torch.float16, torch.bfloat16
E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
CPU, META = torch.device("cpu"), torch.device("meta")


def layer(num_heads, num_kv_heads, head_dim, window=None, **fields):
    return AttentionSpec(num_heads, num_kv_heads, head_dim, head_dim**-0.5, window, **fields)


def batch_of(lengths, counts, tables, device):
    return DeviceBatch.of(
        attention._last_rows(np.array(lengths), counts, np.array([tables])), 16, device
    )


def rotation_of(size, batch, dtype, **fields):
    rope = Rope(np.geomspace(1, 1e-3, size // 2, dtype=np.float32), **fields)
    return Rotation(DeviceRope(rope, batch.positions.device), batch, dtype)


# The layer, how much of a head is rotated, and the types of the heads and of the cache.
ODD = {
    "groups of three": (layer(6, 2, 64), 64, BF16, BF16),
    "no groups, and heads of 80": (layer(2, 2, 80), 20, F16, F16),
    "a group larger than a tile": (layer(19, 1, 24), 0, F16, F16),
    "a window and sinks": (layer(3, 1, 10, 70, has_sinks=True), 10, F32, F32),
    "a window of one": (layer(2, 1, 16, 1), 0, F32, F32),
    "a soft cap": (layer(2, 1, 112, soft_cap=2.0), 0, F32, F32),
    "an image, in a window": (layer(2, 1, 32, 9, has_bidirectional_images=True), 0, F32, F32),
    "chunks": (layer(3, 1, 16, 48, is_chunked=True), 0, F32, F32),
    "a latent": (layer(3, 1, 576, is_latent=True), 0, BF16, BF16),
    "E4M3": (layer(2, 1, 96), 96, BF16, E4M3),
    "E5M2": (layer(2, 1, 64), 32, F16, E5M2),
}


@pytest.mark.parametrize("case", ODD.values(), ids=list(ODD))
def test_it_matches_the_reference(kernel_device, case, monkeypatch):
    # The interpreter takes a while over each program, even over a split that has no keys.
    monkeypatch.setattr(paged_attention, "_MAX_SPLITS", 4)
    monkeypatch.setattr(paged_attention, "_MIN_KEYS_IN_FULL_BATCH", 0)
    compare(kernel_device, *case, length=195)


def test_a_card_is_checked_once_for_each_kind_of_layer_over_thousands_of_keys(monkeypatch):
    spec = layer(1, 1, 16, 131_072, rope=Rope(np.ones(4, np.float32)))
    asked = []
    monkeypatch.setattr(triton, "is_usable", lambda _, *arguments: asked.append(arguments))
    backend = choose_attention_backend([spec, replace(spec, kv_source=0)], F16, E4M3, CPU)
    assert type(backend) is GatherAttention
    assert asked == [(CPU, ((replace(spec, rope=None), 8),), F16, E4M3)]
    monkeypatch.setattr(paged_attention, "_MAX_SPLITS", 4)
    with interpreted():
        attention.check(*asked[0])


def test_a_merge_of_more_splits_than_a_tile_holds(kernel_device):
    spec, tables = layer(2, 1, 16, has_sinks=True), [np.random.default_rng(0).permutation(80)]
    batch = batch_of([1275], [2], tables, kernel_device)
    assert_attends_alike(spec, batch, random(80, 16, 2, 1, 16).to(kernel_device, F16))


def test_a_full_batch_with_room_for_no_split(kernel_device, monkeypatch):
    monkeypatch.setattr(paged_attention, "MAX_PARTIAL_BYTES", 1)
    batch = batch_of([70, 1], [3, 1], [[4, 2, 0, 1, 3], [5, 0, 0, 0, 0]], kernel_device)
    assert_attends_alike(layer(2, 1, 16), batch, random(6, 16, 2, 1, 16).to(kernel_device, F16))


def test_the_comparison_finds_a_lost_split(monkeypatch):
    monkeypatch.setattr(paged_attention, "_MAX_SPLITS", 4)

    def without_the_last_keys(*arguments, **options):
        arguments[2][:, :, 1:] = -torch.inf
        merge(*arguments, **options)

    with interpreted():
        merge = paged_attention._merge_splits.run
        monkeypatch.setitem(vars(paged_attention._merge_splits), "run", without_the_last_keys)
        with pytest.raises(ArithmeticError):
            compare(CPU, layer(2, 1, 16), 0, F16, F16, length=195)


def random(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def assert_attends_alike(spec, batch, blocks):
    queries = random(len(batch.positions), spec.num_heads, spec.head_dim).to(blocks)
    sinks = random(spec.num_heads).to(blocks) if spec.has_sinks else None
    ours, plain = (
        each.begin(batch, [spec.sliding_window])[0](spec, queries, blocks, sinks)
        for each in (TritonAttention(), GatherAttention(16))
    )
    cuda.check_close(ours, plain, 0.005)


@pytest.mark.parametrize("count", [1, 20], ids=["decoding", "a prompt"])
def test_slots_behind_the_window_or_past_the_end_are_not_read(kernel_device, count):
    blocks, spec = random(6, 16, 2, 1, 16).to(kernel_device, F16), layer(2, 1, 16, 25)
    slots = blocks.flatten(0, 1)
    slots[: 70 - count - 24] = slots[70:] = torch.nan
    assert_attends_alike(spec, batch_of([70], [count], [range(6)], kernel_device), blocks)


def test_a_cache_beyond_32_bit_offsets(kernel_device):
    """On a CPU, the pages of memory that are never touched cost nothing."""
    spec, stride = layer(2, 1, 16), 1 << 20
    page = torch.empty(130, 16, stride, dtype=torch.uint8, device=kernel_device).view(E5M2)
    slots = page[:, :, :32].view(-1, 2, 16)
    batch, heads = batch_of([3], [3], [[129]], kernel_device), random(3, 4, 16)
    heads, ours = heads.to(kernel_device, F16), TritonAttention()
    queries = ours.write(spec, heads, slots, batch.slot_mapping[0], None, None)
    assert slots[129 * 16 :].storage_offset() > 1 << 31
    assert torch.equal(slots[129 * 16 :][:3].float(), heads[:, 2:].to(E5M2).float())
    attended = ours.begin(batch, [None])[0](spec, queries, slots.view(130, 16, 2, 1, 16), None)
    assert torch.equal(attended[0, 0], slots[129 * 16, 1].half())


WRITES = {
    "normed values": (layer(3, 2, 24), True, {}),
    "another layer's keys": (layer(3, 2, 24, kv_source=0), True, {}),
    "scaled queries": (layer(50, 2, 24), False, {"query_scaling": QueryScaling(0.5, 2)}),
    "three axes": (layer(3, 1, 24), False, {"mrope_axes": np.arange(6) % 3}),
}


@pytest.mark.parametrize(("spec", "is_normed", "rope"), WRITES.values(), ids=list(WRITES))
def test_the_write_norms_and_rotates(kernel_device, spec, is_normed, rope):
    batch = batch_of([7, 2], [3, 2], [[1], [0]], kernel_device)
    batch = replace(batch, mrope_positions=torch.arange(15, device=kernel_device).view(3, 5))
    heads = random(5, spec.qkv_size // 24, 24).to(kernel_device)
    weight = 1 + heads[0, : spec.num_heads + spec.num_kv_heads]
    norm = QKNorm(weight, 0.1, includes_values=True) if is_normed else None
    rotation, results = rotation_of(12, batch, F32, **rope), []
    for backend in (TritonAttention(), GatherAttention(16)):
        slots = heads.new_zeros(32, 2 * spec.num_kv_heads, 24)
        queries = backend.write(spec, heads.clone(), slots, batch.slot_mapping[0], norm, rotation)
        results.append((queries, slots))
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("dtype", [E4M3, E5M2])
@pytest.mark.parametrize("card", [A100, H100], ids=["sm_80", "sm_90"])
def test_fp8_is_rounded_and_read_as_torch_would(card, dtype, monkeypatch):
    # These have all of fp8's numbers, the ties between them, and the neighbours of both.
    bits = torch.arange(0, 1 << 16, 32)[:, None] + torch.tensor([0, 1, 31, 16])
    values = bits.to(torch.int16).view(F16).nan_to_num(0, torch.inf, -torch.inf).view(16, 1, 512)
    heads, spec = torch.cat([torch.zeros(16, 2, 512, dtype=F16), values], dim=1), layer(1, 1, 512)
    limit = torch.finfo(dtype).max
    expected = values.clamp(-limit, limit).to(dtype).half()
    # Each sequence has one token, so its result is its value.
    batch = batch_of([1] * 16, [1] * 16, np.arange(16)[:, None], CPU)
    cache = TorchKVCache(TritonAttention(), KVCacheLayout([spec]), 16, dtype, CPU)
    monkeypatch.setattr(paged_attention, "MAX_PARTIAL_BYTES", 1)
    with interpreted(card=card):
        assert torch.equal(cache.begin(batch)(0, heads), expected)
    assert torch.equal(cache.blocks[0][:, 0, 1].half(), expected)


REAL = {
    "Llama 3.1 8B": (layer(32, 8, 128), 128, BF16, BF16),
    "Llama 3.1 8B in E4M3": (layer(32, 8, 128), 128, BF16, E4M3),
    "Qwen2.5 7B in float16 and E5M2": (layer(28, 4, 128), 128, F16, E5M2),
    "gpt-oss": (layer(64, 8, 64, 128, has_sinks=True), 64, BF16, BF16),
    "Phi-3": (layer(32, 32, 96, 2047), 96, BF16, BF16),
    "Phi-2": (layer(32, 32, 80), 0, F16, F16),
    "Gemma 2": (layer(16, 8, 256, 4096, soft_cap=50.0), 0, BF16, BF16),
    "Qwen3.5 in E4M3": (layer(16, 2, 256), 64, BF16, E4M3),
    "Gemma 4": (layer(32, 4, 512), 512, BF16, BF16),
    "Gemma 4 in E4M3": (layer(32, 4, 512), 512, BF16, E4M3),
    "Llama 4": (layer(40, 8, 128, 8192, is_chunked=True), 0, BF16, BF16),
    "DeepSeek V3": (layer(128, 1, 576, is_latent=True), 0, BF16, BF16),
    "SmolLM2 in float32": (layer(9, 3, 64), 64, F32, F32),
    "Gemma 3 in float32": (layer(4, 1, 256, 512), 256, F32, F32),
}


def step(spec, rotated_dim, dtype, cache_dtype, counts=(300, 4, 1), width=64):
    """One layer of a step, on tensors without data."""
    tables = np.zeros((len(counts), width), np.int64)
    batch = batch_of([16 * width] * len(counts), list(counts), tables, META)
    cache = TorchKVCache(TritonAttention(), KVCacheLayout([spec]), 8, cache_dtype, META)
    heads = torch.empty(sum(counts), spec.qkv_size, dtype=dtype, device=META)
    heads = heads.view(len(heads), -1, spec.head_dim)
    sinks = heads.new_empty(spec.num_heads) if spec.has_sinks else None
    norm = QKNorm(heads.new_empty(spec.num_heads + spec.num_kv_heads, spec.head_dim), 1e-6)
    changes = (norm, rotation_of(rotated_dim, batch, dtype)) if rotated_dim else ()
    cache.begin(batch)(0, heads, sinks, *changes)


def test_four_binaries_serve_every_step_and_decoding_takes_three_launches():
    with recorded() as launches:
        step(*REAL["Llama 3.1 8B"], counts=[1])
        assert [x.name for x in launches] == ["_write_heads", "_attend", "_merge_splits"]
        for counts, width in ([1] * 256, 1), ([4, 16], 33), ([17], 16), ([1, 2048, 100], 8192):
            step(*REAL["Llama 3.1 8B"], counts, width)
    assert len(variants(launches, H100)) == 4


# Each layer on one card in turn, and the commonest on all. Every pair takes two minutes.
COMPILED = [
    (model, card)
    for index, model in enumerate(REAL)
    for turn, card in enumerate(CARDS)
    if index < 2 or index % len(CARDS) == turn or os.environ.get("WAKEFUL_TEST_ALL_CARDS")
]


@pytest.mark.parametrize(("model", "card"), COMPILED)
def test_it_compiles_within_each_card(model, card):
    compiled = assert_compiles(lambda: step(*REAL[model]), CARDS[card])
    prefill, decoding = (each.asm["ptx"] for each in compiled if each.name == "_attend")
    if REAL[model][2] != F32:
        # It multiplies on tensor cores, while it fetches the next keys 16 bytes at a time.
        for ptx in (prefill, decoding):
            assert re.search(r"mma\.sync|wgmma", ptx)
            assert re.search(r"cp\.async\.cg\.shared\.global .*, 0x10", ptx)


@pytest.mark.parametrize("kernel_device", [pytest.param("cuda", marks=ON_A_GPU)], indirect=True)
@pytest.mark.parametrize("case", REAL.values(), ids=list(REAL))
def test_real_layers_over_thousands_of_keys(kernel_device, case):
    compare(kernel_device, *case, length=9000)
