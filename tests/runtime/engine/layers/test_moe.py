"""How experts are loaded and run, in ways that no one family's logits show."""

import shutil

import pytest

from tests.runtime.engine.models.engines import Served, allocated
from tests.runtime.engine.models.harness import PROMPTS, load_native
from tests.runtime.engine.reference import check_batched, reference
from tests.tiny_quantized import write_quantized
from wakeful_api.contract.errors import FatalError
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_runtime.engine.layers.moe import SparseMoE
from wakeful_runtime.engine.loader.weights import NotNative, TensorParallel
from wakeful_runtime.engine.models.registry import resolve_native

pytestmark = pytest.mark.slow

REFUSED = {
    "more choices than experts": ({"num_experts_per_tok": 9}, "cannot have 9 of 8 experts"),
    "uneven groups": ({"n_group": 3}, "8 experts cannot form 3 groups"),
    "too few experts in the groups": ({"n_group": 4, "topk_group": 1}, "cannot have 3 of 2"),
}


@pytest.fixture
def folder(tiny):
    return tiny("mixtral", hidden_act="silu")


def test_experts_stay_mapped_and_routers_are_not_quantized(folder):
    block = load_native(folder)._model.modules(SparseMoE)[0]
    experts = [*block.gate_up_proj.weights, *block.down_proj.weights]
    assert not any(matrix.data.flags.writeable for each in experts for matrix in each)
    block = load_native(folder, quantize="int4")._model.modules(SparseMoE)[0]
    assert block.router.weight[0].format == "float32"
    assert block.experts.gate_up.format.startswith("int")


@pytest.mark.parametrize("kernels", ["native", "torch"])
def test_each_expert_may_have_its_own_act_order(folder, tmp_path, monkeypatch, kernels):
    monkeypatch.setenv("WAKEFUL_KERNELS", kernels)
    packed, floats = write_quantized(folder, tmp_path, "gptq", desc_act=True)
    runner = allocated(load_native(packed))
    assert (runner.info.quantization, runner.info.is_expanded) == ("int4", False)
    check_batched(runner, reference(floats), tolerance=5e-3)


def test_without_the_grouped_kernel_no_step_is_captured(folder, simulated, fallbacks):
    runner = allocated(load_native(folder, dtype="float16"))
    Served(runner, chunks=(512, 512)).complete(PROMPTS[1:], 3)
    assert not runner._graphs._graphs
    assert not fallbacks()


def test_a_missing_expert_is_named(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    weights = copy / "model.safetensors"
    weights.write_bytes(weights.read_bytes().replace(b"experts.2.w3", b"experts.2.w4"))
    with pytest.raises(FatalError, match=r"no floating-point tensor \S+experts\.2\.w3\.weight"):
        load_native(copy)


def test_each_rank_needs_an_expert(tiny):
    folder = tiny("mixtral", hidden_act="silu", num_local_experts=1, num_experts_per_tok=1)
    with pytest.raises(FatalError, match="1 experts cannot be divided among 2 ranks"):
        load_native(folder, tp=TensorParallel(0, 2))


@pytest.mark.parametrize(("fields", "reason"), REFUSED.values(), ids=list(REFUSED))
def test_routing_that_cannot_be_done_is_not_native(fields, reason):
    config = {"model_type": "glm4_moe", "head_dim": 128, "n_routed_experts": 8}
    with pytest.raises(NotNative, match=reason):
        resolve_native(config | {"num_experts_per_tok": 3} | fields, RuntimeSettings(model="m"))
