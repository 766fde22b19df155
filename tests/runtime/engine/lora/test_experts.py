"""Adapters that change a model's experts and routers."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from tests.runtime.engine.lora.adapters import with_peft, write_adapter
from tests.runtime.engine.models.engines import Served, allocated
from tests.runtime.engine.models.harness import (
    PROMPTS,
    TINY,
    Checkpoint,
    Ranks,
    expected_logits,
    load_native,
)
from wakeful_api.contract.errors import FatalError
from wakeful_runtime.engine.distributed.group import _LOOPBACK_ONLY

pytestmark = pytest.mark.slow

FIELDS = TINY | {"num_local_experts": 4, "num_experts_per_tok": 2, "head_dim": 16}
BOTH = ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"]
ADAPTERS = {
    "mixtral": [
        # peft turns these modules of transformers 4 into the parameters that replaced them.
        {"target_modules": ["q_proj", "w1", "w2", "w3", "gate"], "r": 3, "lora_alpha": 5},
        {"target_modules": [], "target_parameters": ["1.mlp.experts.gate_up_proj"]},
    ],
    "gpt_oss": [
        {"target_modules": [], "target_parameters": BOTH, "rank_pattern": {"down_proj": 5}},
        {"target_modules": [], "target_parameters": ["router.weight", "0.mlp.experts.down_proj"]},
    ],
}


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    return {x: Checkpoint(x, FIELDS).write(tmp_path_factory.mktemp(x)) for x in ADAPTERS}


@pytest.fixture(params=["native", "torch"])
def kernels(request, monkeypatch):
    monkeypatch.setenv("WAKEFUL_KERNELS", request.param)


def check(runner, base, adapters):
    """`adapters` has each one's folder, and a model with it. All go in one batch."""
    names = [f"a{n}" for n in range(len(adapters))]
    runner.add_adapter("removed", adapters[-1][0])
    runner.remove_adapter("removed")
    for name, (folder, _) in zip(names, adapters, strict=True):
        runner.add_adapter(name, folder)
    prompts = PROMPTS[1 : len(names) + 2]
    completions = Served(allocated(runner)).complete(prompts, 3, [None, *names])
    for each, model in zip(completions, [base, *(x for _, x in adapters)], strict=True):
        np.testing.assert_allclose(each.logits, expected_logits(model, each), atol=5e-4)
        assert model is base or np.abs(each.logits - expected_logits(base, each)).max() > 0.02


def from_peft(written, folder, fields):
    write_adapter(folder, written.copy_of_model(), **fields)
    return folder, with_peft(written.copy_of_model(), folder)


@torch.no_grad()
def for_each_expert(written, folder):
    """With transformers 4 each expert had modules of its own. Here only some are changed."""
    merged, tensors, random = written.copy_of_model(), {}, torch.Generator().manual_seed(0)
    size = FIELDS["intermediate_size"]
    for layer, expert, name in [
        (0, 0, "w1"),
        (0, 3, "w1"),
        (0, 3, "w3"),
        (1, 1, "w2"),
        (1, 2, "w2"),
    ]:
        experts, rank = merged.model.layers[layer].mlp.experts, 5 if expert == 3 else 2
        gate, up = experts.gate_up_proj[expert].split(size)
        weight = {"w1": gate, "w3": up, "w2": experts.down_proj[expert]}[name]
        a = torch.randn(rank, weight.shape[1], generator=random) / 8
        b = torch.randn(len(weight), rank, generator=random) / 8
        weight += b @ a * (4 / rank)
        module = f"base_model.model.model.layers.{layer}.block_sparse_moe.experts.{expert}.{name}"
        tensors |= {f"{module}.lora_A.weight": a, f"{module}.lora_B.weight": b}
    config = {"peft_type": "LORA", "r": 2, "lora_alpha": 4, "rank_pattern": {r"3\.w.": 5}}
    folder.mkdir()
    (folder / "adapter_config.json").write_text(json.dumps(config))
    save_file(tensors, folder / "adapter_model.safetensors")
    return folder, merged


@pytest.mark.parametrize("family", ADAPTERS)
def test_stacked_parameters_as_peft_saves_them(written, family, kernels, tmp_path):
    model = written[family]
    adapters = [from_peft(model, tmp_path / str(n), x) for n, x in enumerate(ADAPTERS[family])]
    check(load_native(model.folder), model.model, adapters)


def test_either_layout_on_two_ranks(written, kernels, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", _LOOPBACK_ONLY["GLOO_SOCKET_IFNAME"])
    model = written["mixtral"]
    stacked = from_peft(model, tmp_path / "stacked", ADAPTERS["mixtral"][0])
    with ThreadPoolExecutor(2) as pool:
        ranks = Ranks(pool, model.folder, tmp_path / "store")
        check(ranks, model.model, [stacked, for_each_expert(model, tmp_path / "modules")])


def test_an_adapter_of_the_experts_biases_is_refused(written, tmp_path):
    model, parameters = written["gpt_oss"], ["experts.gate_up_proj_bias"]
    write_adapter(tmp_path, model.copy_of_model(), target_modules=[], target_parameters=parameters)
    with pytest.raises(FatalError, match=r"changes model\.layers\.0\.mlp\.experts, which is not"):
        load_native(model.folder).add_adapter("biases", tmp_path)
