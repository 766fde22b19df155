"""An 8B model on tensors that are not on the CPU, and hold no values.

torch checks each call's devices, shapes, strides and types by its rules for CUDA, and refuses
whatever depends on a value: all that would make the host wait, or break a graph.
"""

import json
from collections import Counter
from functools import cache

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tests.runtime.engine.ops.triton.launches import recorded
from tests.runtime.engine.ops.triton.schemes import SCHEMES, without_values
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_api.contract.sampling import SamplingParams
from wakeful_runtime.engine.loader import torch_weights
from wakeful_runtime.engine.ops.torch import cuda
from wakeful_runtime.engine.ops.torch.packed_linear import PackedLinearMethod
from wakeful_runtime.engine.ops.torch.transfer import StagingBuffer
from wakeful_runtime.engine.ops.triton.attention import TritonAttention
from wakeful_runtime.engine.runner import ScheduledTokens
from wakeful_runtime.engine.runners import load
from wakeful_runtime.engine.sample.device_logits import SamplingBatch, pack_sampling
from wakeful_runtime.engine.sample.logits_processors import LogitsEdits
from wakeful_runtime.engine.sample.torch_sampler import TorchLogits

pytestmark = pytest.mark.slow

# The CPU build cannot even pretend to index a tensor on "cuda".
DEVICE = torch.device("meta")
CONFIG = {"model_type": "llama", "vocab_size": 128256, "hidden_size": 4096, "hidden_act": "silu"}
CONFIG |= {"intermediate_size": 14336, "num_attention_heads": 32, "num_key_value_heads": 8}
CONFIG |= {"num_hidden_layers": 1, "max_position_embeddings": 8192, "rms_norm_eps": 1e-5}
SHAPES = {"embed_tokens": (128256, 4096), "lm_head": (128256, 4096), "down_proj": (4096, 14336)}
SHAPES |= dict.fromkeys(["gate_proj", "up_proj"], (14336, 4096))
SHAPES |= dict.fromkeys(["q_proj", "o_proj"], (4096, 4096))
SHAPES |= dict.fromkeys(["k_proj", "v_proj"], (1024, 4096))


LAYER = ["input_layernorm", "post_attention_layernorm"]
LAYER += [f"self_attn.{x}_proj" for x in "qkvo"] + [f"mlp.{x}_proj" for x in ("gate", "up", "down")]
# Qwen3-8B's depth and its norms of queries and keys. Its other widths launch nothing more.
QWEN3 = {"model_type": "qwen3", "num_hidden_layers": 36, "head_dim": 128}
SHAPES |= dict.fromkeys(["q_norm", "k_norm"], (128,))


def load_8b(monkeypatch, folder, quantize=None, **fields):
    config = CONFIG | fields
    norms = ["self_attn.q_norm", "self_attn.k_norm"] if config["model_type"] == "qwen3" else []
    names = ["lm_head", "model.embed_tokens", "model.norm"]
    for layer in range(config["num_hidden_layers"]):
        names += [f"model.layers.{layer}.{each}" for each in LAYER + norms]
    tensors = {
        f"{name}.weight": np.broadcast_to(np.uint16(0), SHAPES.get(name.split(".")[-1], (4096,)))
        for name in names
    }
    (folder / "config.json").write_text(json.dumps(config))
    monkeypatch.setattr(load, "map_tensors", lambda _: tensors)
    settings = RuntimeSettings(model="8b", gpus=1, dtype="bfloat16", quantize=quantize)
    return load.load_runner(folder, settings, threads=1)


def storage(tensor):
    return tensor.untyped_storage()._cdata


class Launches(TorchDispatchMode):
    """Counts the operators that write memory."""

    def __init__(self):
        super().__init__()
        self.names = Counter()

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        result = operator(*arguments, **(options or {}))
        # Some that may return a view, such as `reshape` and `to`, may also copy.
        is_view = operator.is_view and storage(tree_leaves(result)[0]) == storage(arguments[0])
        if operator.namespace == "aten" and not is_view and "empty" not in str(operator):
            self.names[operator.overloadpacket.__name__] += 1
        return result


@pytest.fixture
def as_cuda(monkeypatch):
    def capture(work):
        work()
        kernels.clear()
        with Launches() as launches:
            work()
        captured.append(launches.names + Counter(each.name for each in kernels))
        return lambda: None

    captured = []
    monkeypatch.setattr(cuda, "init_device", lambda *_: DEVICE)
    monkeypatch.setattr("wakeful_runtime.engine.runners.cuda_graphs._MAX_MISSES", 0)
    monkeypatch.setattr(cuda, "graph_capturer", lambda _: capture)
    # A self_test's errors are not to be forgiven here, but it has no values to compare.
    monkeypatch.setattr(
        cuda, "passes_self_test", lambda _, what, __, self_test: "Sampl" in what or not self_test()
    )
    monkeypatch.setattr(cuda, "check_close", lambda *_: None)
    monkeypatch.setattr(cuda, "check_alive", lambda *_: None)
    monkeypatch.setattr(
        torch_weights, "as_tensor", lambda x: torch.empty(x.shape, dtype=torch.bfloat16)
    )
    monkeypatch.setattr("torch._meta_registrations.device_hint", lambda _: "cuda")
    monkeypatch.setattr("wakeful_runtime.engine.ops.torch.quantize._REFITS", 1)
    monkeypatch.setattr(StagingBuffer, "_stage", lambda *_: None)
    with (
        FakeTensorMode(allow_non_fake_inputs=True),
        torch.inference_mode(),
        recorded() as kernels,
    ):
        yield captured


# A kernel that the layer must use, and the most operators for the layer and both ends.
FORMATS = {None: ("addmm_", 21)} | dict.fromkeys(["int8", "int4", "fp8"], ("_matmul", 24))


@pytest.mark.parametrize("quantize", FORMATS)
def test_a_step_suits_cuda_and_never_waits_for_it(as_cuda, monkeypatch, tmp_path, quantize):
    product, most = FORMATS[quantize]
    monkeypatch.setattr("wakeful_runtime.engine.ops.torch.quantize._SLICE_WEIGHTS", 1 << 30)
    runner = load_8b(monkeypatch, tmp_path, quantize)
    assert (type(runner.attention), runner.info.quantization) == (TritonAttention, quantize)
    runner.allocate(38)
    for scheduled in (
        ScheduledTokens(0, [5] * 600, 0, [range(38)], 1),
        ScheduledTokens(0, [5], 600, [range(38)], 1),
    ):
        logits = runner.forward([scheduled]).source.tensor
        assert (logits.shape[1], logits.dtype, logits.device) == (128256, torch.bfloat16, DEVICE)
    (launches,) = as_cuda
    assert launches[product] >= 2
    assert launches["_attend"] == 1
    assert launches.total() <= most


# The model, the format of its matrices, and the launches for one row and for 64, as the manual has
# them. The aim is at most 400.
LAUNCHES = {
    "Llama in bfloat16": ({"num_hidden_layers": 32}, None, 331, 331),
    "Llama in int4": ({"num_hidden_layers": 32}, "int4", 334, 334),
    "Llama with act-order": ({"num_hidden_layers": 32}, "act-order", 334, 462),
    "Qwen3 in bfloat16": (QWEN3, None, 371, 371),
    "Qwen3 in int8": (QWEN3, "int8", 374, 374),
    "Qwen3 in FP8 blocks": (QWEN3, "FP8 in blocks", 374, 374),
    "Qwen3 in NVFP4": (QWEN3, "NVFP4", 374, 374),
    "Qwen3 with act-order": (QWEN3, "act-order", 374, 518),
}


@pytest.mark.parametrize("case", LAUNCHES.values(), ids=list(LAUNCHES))
def test_the_launches_of_a_decoding_step(as_cuda, monkeypatch, tmp_path, case):
    """All that the graph holds. As with `quantize`, the embeddings and the head are in int8."""
    fields, name, *expected = case

    @cache
    def matrix(name, outputs, inputs):
        weight = without_values(SCHEMES[name], outputs, inputs)
        return PackedLinearMethod(SCHEMES[name], weight, inputs, torch.bfloat16)

    def matrices(_, stored, vocab_fraction=None, names=()):
        own = name if vocab_fraction is None else "int8"
        return matrix(own, sum(map(len, stored)), stored[0].shape[1])

    if name:
        monkeypatch.setattr(torch_weights.TorchWeightFactory, "matrices", matrices)
    runner = load_8b(monkeypatch, tmp_path, **fields)
    runner.allocate(64)
    for count in (1, 64):
        runner.forward([ScheduledTokens(n, [5], 9, [[n]], 1) for n in range(count)])
    assert [each.total() for each in as_cuda] == expected


def test_sampling_never_waits_before_its_tokens_are_read(as_cuda):
    logits, ids = torch.empty(2, 128256, device=DEVICE), np.array([4, 9])
    some = [(ids, 1.5)]
    edits = LogitsEdits(some, some, some, some, [ids], np.ones(16032, np.uint8))
    samplings = SamplingParams(top_k=40, top_p=0.9), SamplingParams(temperature=0)
    batch = SamplingBatch(
        [0, 1], [2, 2], [pack_sampling(each, 1) for each in samplings], {1: edits}
    )
    batch.logprob_indices, batch.num_logprobs = [1], 5
    batch.prompt_rows, batch.prompt_token_ids = [0], [7]
    tokens = TorchLogits(logits).sample(batch).token_ids
    assert (tokens.shape, tokens.dtype, tokens.device) == ((2,), torch.int64, DEVICE)
