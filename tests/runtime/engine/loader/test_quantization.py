import json

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from tests.runtime.engine.checkpoints import edit_config, load
from tests.runtime.engine.reference import TEXTS, check_batched, reference
from tests.tiny_quantized import write_quantized
from wakeful_api.contract.errors import FatalError
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_runtime.engine.loader import quantization as prequantized
from wakeful_runtime.engine.loader.options import LoadOptions
from wakeful_runtime.engine.ops.packed import PackedWeight
from wakeful_runtime.engine.runner import ScheduledTokens
from wakeful_runtime.engine.runners.cpu import CpuModelRunner
from wakeful_runtime.engine.runners.load import check_runnable
from wakeful_runtime.engine.runners.transformers.batched import TransformersRunner
from wakeful_runtime.engine.runners.transformers.unbatched import UnbatchedRunner
from wakeful_runtime.model_store.config import read_config

PROMPT = TEXTS[0][:40]
ACT_ORDER = {"desc_act": True}
PACKED = {
    "GPTQ with act-order": (CpuModelRunner, "llama", "gptq", ACT_ORDER),
    "8-bit GPTQ": (CpuModelRunner, "qwen2", "gptq", {"bits": 8, "sym": True, "group_size": -1}),
    "AWQ": (CpuModelRunner, "mistral", "awq", {"version": "GEMM"}),
    "orders that differ": (
        CpuModelRunner,
        "llama",
        "gptq",
        ACT_ORDER | {"shares_orders": False},
    ),
    "a layer left out": (CpuModelRunner, "llama", "awq", {"skip": ["k_proj"]}),
    "experts": (TransformersRunner, "mixtral", "gptq", ACT_ORDER),
    "transposed layers": (TransformersRunner, "gpt2", "gptq", {}),
    "the plain path": (UnbatchedRunner, "bloom", "awq", {}),
}


def last_logits(runner):
    return np.asarray(runner.forward([ScheduledTokens(0, PROMPT, 0, [range(3)], 1)]))[0]


def error_of(runner, floats):
    expected = reference(floats)(PROMPT)[-1]
    return np.std(last_logits(runner) - expected) / np.std(expected)


def edit_tensors(folder, change):
    tensors = {name: x.clone() for name, x in load_file(folder / "model.safetensors").items()}
    change(tensors)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "family", "method", "settings"), PACKED.values(), ids=list(PACKED)
)
def test_packed_weights_run_as_they_are(
    tiny, tmp_path, monkeypatch, path, family, method, settings
):
    packed, floats = write_quantized(tiny(family), tmp_path, method, **settings)
    monkeypatch.delattr(PackedWeight, "dense")
    runner = load(packed)
    info = runner.info
    assert (type(runner), info.checkpoint_quantization, info.is_expanded) == (path, method, False)
    assert info.quantization == f"int{settings.get('bits', 4)}"
    assert info.weight_bytes < 0.6 * info.original_weight_bytes
    assert error_of(runner, floats) < 1e-3
    if path is CpuModelRunner:
        check_batched(runner, reference(floats), tolerance=2e-3)


@pytest.mark.parametrize(
    ("kernels", "status"), [("native", (None, True)), ("torch", ("int4", False))]
)
def test_small_groups_are_expanded_only_for_the_cpu_kernels(
    tiny, tmp_path, monkeypatch, kernels, status
):
    monkeypatch.setenv("WAKEFUL_KERNELS", kernels)
    packed, floats = write_quantized(tiny("llama"), tmp_path, "gptq", group_size=16, **ACT_ORDER)
    runner = load(packed)
    assert (runner.info.quantization, runner.info.is_expanded) == status
    assert error_of(runner, floats) < 2e-3


@pytest.mark.slow
def test_an_early_awq_checkpoint(tiny, tmp_path):
    """Pickled, described in a file of its own, and with a scale on the activation."""
    packed, floats = write_quantized(tiny("gpt_neox"), tmp_path, "awq")
    divisors, mlp = torch.linspace(0.5, 2, 96), "gpt_neox.layers.0.mlp"
    edit_tensors(floats, lambda tensors: tensors[f"{mlp}.dense_4h_to_h.weight"].div_(divisors))
    tensors = load_file(packed / "model.safetensors") | {f"{mlp}.act.scales": divisors}
    torch.save(tensors, packed / "pytorch_model.bin")
    (packed / "model.safetensors").unlink()
    edit_config(packed, without=["quantization_config"])
    (packed / "quant_config.json").write_text('{"w_bit": 4, "q_group_size": 32}')
    assert error_of(load(packed, quantize="awq"), floats) < 1e-3


DAMAGE = {
    "no zero points": lambda tensors, name: tensors.pop(f"{name}.qzeros"),
    "a group that is not there": lambda tensors, name: tensors[f"{name}.g_idx"].add_(1),
    "too few words": lambda tensors, name: tensors[f"{name}.qweight"].resize_(4, 64),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=list(DAMAGE))
def test_tensors_that_do_not_fit_are_named(tiny, tmp_path, damage):
    packed, _ = write_quantized(tiny("llama"), tmp_path, "gptq")
    edit_tensors(packed, lambda tensors: damage(tensors, "model.layers.1.self_attn.o_proj"))
    with pytest.raises(FatalError, match=r"damaged.*gptq tensors of model\.layers\.1\.self_attn"):
        load(packed)


BITSANDBYTES = {
    "bitsandbytes-nf4": (
        {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4", "bnb_4bit_use_double_quant": True},
        0.5,
    ),
    "bitsandbytes": ({"load_in_8bit": True}, 0.05),
}


@pytest.mark.slow
@pytest.mark.parametrize("method", BITSANDBYTES)
def test_bitsandbytes_is_expanded(tiny, tmp_path, method):
    settings, most_error = BITSANDBYTES[method]
    transformers.AutoModelForCausalLM.from_pretrained(
        tiny("llama"), quantization_config=transformers.BitsAndBytesConfig(**settings)
    ).save_pretrained(tmp_path)
    runner = load(tmp_path, quantize=method)
    info = runner.info
    assert (info.checkpoint_quantization, info.is_expanded, info.quantization) == (
        method,
        True,
        None,
    )
    assert info.original_weight_bytes == load(tiny("llama")).info.weight_bytes
    assert 0 < error_of(runner, tiny("llama")) < most_error


def config_of(method, **fields):
    stored = {"quant_method": method, **fields} if method else None
    return {"model_type": "llama", "quantization_config": stored}


def compressed(format_="pack-quantized", weights=None, **fields):
    group = {"targets": ["Linear"], "weights": {"num_bits": 4, "type": "int"} | (weights or {})}
    return config_of("compressed-tensors", format=format_, config_groups={"a": group}, **fields)


REFUSED = {
    "3 bits, compressed": (compressed(weights={"num_bits": 3}), None, "int and 3 bits.*: vllm"),
    "a codebook": (compressed("lut-b"), None, "the lut-b format"),
    "weights that were never compressed": (compressed("dense"), None, "the dense format"),
    "2:4 sparsity": (
        compressed(sparsity_config={"format": "sparse-24-bitmask"}),
        None,
        "sparse-24-bitmask",
    ),
    "rotations": (compressed(transform_config={"config_groups": {"u": {}}}), None, "rotated"),
    "a block of no size": (config_of("fp8", weight_block_size=[0, 128]), None, "0 by 128"),
    "groups that are no mapping": (
        config_of("compressed-tensors", config_groups=[1]),
        None,
        "not valid for compressed-tensors",
    ),
    "E5M2": (config_of("fp8", fmt="e5m2"), None, "e5m2"),
    "ModelOpt's AWQ": (config_of("modelopt", quant_algo="NVFP4_AWQ"), None, "NVFP4_AWQ.*: vllm"),
    "Quark": (config_of("quark"), None, "quark.*: vllm"),
    "fp8 for integers": (compressed(), "fp8", "quantize is fp8.*set it to int8 or int4"),
    "awq for fp8": (config_of("fp8"), "awq", "quantize is awq.*set it to fp8"),
    "3 bits": (config_of("gptq", bits=3), None, "3 bits.*GGUF"),
    "Marlin's own packing": (config_of("gptq", checkpoint_format="marlin"), None, "marlin.*GGUF"),
    "AWQ for GEMV": (config_of("awq", version="gemv"), None, "gemv.*GGUF"),
    "EXL2": (config_of("exl2"), None, "ExLlamaV2"),
    "EXL2 by its setting": (config_of(None), "exl2", "ExLlamaV2"),
    "MLX": (
        config_of(None) | {"quantization": {"bits": 4, "group_size": 64}},
        None,
        "Front MLX with engine: external",
    ),
    "another method": (config_of("awq"), "gptq", "quantize is gptq.*with awq"),
    "another width": (config_of("gptq"), "int8", "quantize is int8.*to 4 bits"),
    "another kind of 4 bits": (
        config_of("bitsandbytes", load_in_4bit=True),
        "bitsandbytes-nf4",
        "fp4",
    ),
    **{
        f"{name} for floats": (config_of(None), name, "beforehand.*int8 or int4")
        for name in ("gptq", "awq", "marlin")
    },
}


@pytest.mark.parametrize(("config", "quantize", "message"), REFUSED.values(), ids=list(REFUSED))
def test_refused_from_the_config_alone(config, quantize, message):
    with pytest.raises(FatalError, match=f"UnsupportedQuantization: .*{message}"):
        check_runnable(config, RuntimeSettings(model="m", quantize=quantize))


@pytest.mark.parametrize("name", ["e4m3", "float8_e4m3fn"])
def test_e4m3_has_two_names(name):
    config = config_of("fp8", fmt=name, weight_block_size=[128, 128])
    assert LoadOptions.of(config, RuntimeSettings(model="m")).checkpoint.blocks == ((128, 128),)


@pytest.mark.parametrize(
    ("quantize", "kernel"), [("gptq", None), ("marlin", None), ("int4", "int4")]
)
def test_a_setting_that_agrees_leaves_the_floats_alone_unless_it_names_a_kernel(quantize, kernel):
    options = LoadOptions.of(config_of("gptq"), RuntimeSettings(model="m", quantize=quantize))
    assert options.quantization == kernel


OLDER_PLACES = {
    "compressed-tensors": (
        "config.json",
        {"compression_config": compressed()["quantization_config"]},
    ),
    "modelopt": ("hf_quant_config.json", {"quantization": {"quant_algo": "FP8"}}),
}


@pytest.mark.parametrize("method", OLDER_PLACES)
def test_a_description_in_its_older_place_is_found(tmp_path, method):
    name, fields = OLDER_PLACES[method]
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / name).write_text(json.dumps(fields))
    assert prequantized.QuantizationConfig.of(read_config(tmp_path)).method == method


def test_a_missing_package_is_named(monkeypatch):
    monkeypatch.setattr(prequantized, "find_spec", lambda name: name != "bitsandbytes")
    with pytest.raises(FatalError, match="needs the package bitsandbytes"):
        check_runnable(
            config_of(None) | {"quantization_config": {"load_in_8bit": True}},
            RuntimeSettings(model="m"),
        )
