"""What the engine makes of a card's answers, which are made up here."""

import gc
import weakref
from contextlib import nullcontext
from unittest.mock import Mock, create_autospec

import pytest
import torch

from tests.runtime.engine.devices import ON_A_GPU
from wakeful_api.contract.errors import FatalError
from wakeful_runtime.engine.ops.torch import cuda

CARD = torch.device("cuda", 0)


@pytest.fixture
def card(monkeypatch):
    def card(**answers):
        for name, answer in answers.items():
            call = create_autospec(getattr(torch.cuda, name), return_value=answer)
            monkeypatch.setattr(torch.cuda, name, call)

    return card


# Of a card of 100: what is free, the process's share, what it holds, and what it may still take.
ROOM = {
    "alone": (70, 1.0, 28, 70),
    "beside another process": (20, 1.0, 28, 20),
    "within a share": (70, 0.5, 28, 22),
    "a share that is used up": (70, 0.25, 28, 0),
}


@pytest.mark.parametrize(("free", "share", "held", "room"), ROOM.values(), ids=list(ROOM))
def test_free_memory_is_within_the_card_and_the_share(card, free, share, held, room):
    card(mem_get_info=(free, 100), get_per_process_memory_fraction=share, memory_reserved=held)
    assert cuda.free_device_bytes(CARD) == room


@pytest.mark.parametrize(("is_native", "dtype"), [(True, "bfloat16"), (False, "float16")])
def test_bfloat16_gives_way_to_float16_only_where_it_is_emulated(card, is_native, dtype):
    card(is_bf16_supported=is_native)
    assert [cuda.usable_dtype(x, CARD) for x in ("bfloat16", "float32")] == [dtype, "float32"]


def test_a_card_that_torch_has_no_code_for_is_named(card, monkeypatch):
    def ones(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    card(is_available=True, device_count=1)
    monkeypatch.setattr(torch, "ones", ones)
    with pytest.raises(FatalError, match=r"GPUUnavailable: .* cannot use the GPU \(.*no kernel im"):
        cuda.init_device("cuda", None)


def test_an_invalidated_capture_keeps_its_graph_and_leaves_its_pool(card, monkeypatch):
    graphs, open_pools, streams = weakref.WeakSet(), [], []

    class Graph:
        """As torch's, whose pool stays open if the capture cannot be ended."""

        is_invalid, replay = False, None

        def capture_begin(self, pool, **_):
            assert pool not in open_pools
            open_pools.append(pool)
            graphs.add(self)

        def capture_end(self):
            if self.is_invalid:
                raise RuntimeError("a previous error during capture")
            open_pools.pop()

    def invalidate():
        for graph in graphs:
            graph.is_invalid = True
            raise RuntimeError("not permitted when stream is capturing")

    card(current_stream=Mock(), synchronize=None, set_sync_debug_mode=None, stream=nullcontext())
    monkeypatch.setattr(torch.cuda, "Stream", lambda _: streams.append(Mock()) or streams[-1])
    monkeypatch.setattr(torch.cuda, "graph_pool_handle", object)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
    capture = cuda.graph_capturer(CARD)
    with pytest.raises(RuntimeError, match="not permitted"):
        capture(invalidate)
    capture(lambda: None)
    gc.collect()
    assert len(graphs) == 2
    cuda.graph_capturer(CARD)(lambda: None)
    assert len(streams) == 2


@pytest.mark.parametrize("device", [pytest.param("cuda", marks=ON_A_GPU)], indirect=True)
def test_a_capture_that_fails_leaves_the_card_usable(device):
    numbers, capture = torch.ones(4, device=device), cuda.graph_capturer(device)
    assert not cuda.passes_self_test(
        device, "A graph", "", lambda: capture(lambda: numbers.sum().item())
    )
    replay = capture(lambda: numbers.mul_(2))  # which also runs it once
    replay()
    assert numbers.tolist() == [4] * 4
