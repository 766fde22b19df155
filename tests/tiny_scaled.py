"""Writes FP8, FP4 and compressed-tensors checkpoints with each format's own code.

A writer takes a matrix. It returns the tensors that stand for it, by the last part of their names,
and the float32 matrix that the format's own reader makes of those.
"""

import json
import shutil
from dataclasses import dataclass, field
from types import SimpleNamespace

import torch
import transformers
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.compressors.format import infer_module_format
from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8
from compressed_tensors.compressors.pack_quantized.helpers import pack_to_int32, unpack_from_int32
from compressed_tensors.quantization import QuantizationConfig, dequantize, preset_name_to_scheme
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from safetensors.torch import load_file, save_file
from torch.nn import functional
from transformers.integrations import finegrained_fp8, mxfp4


class Compressed:
    """One of compressed-tensors' presets, with some settings of its weights changed."""

    def __init__(self, preset, **changes):
        self.scheme = preset_name_to_scheme(preset, ["Linear"])
        self.scheme.weights = self.scheme.weights.model_copy(update=changes)
        self.scheme.format = infer_module_format(torch.nn.Linear, self.scheme).value

    @property
    def config(self):
        return compressed_config(self)

    def __call__(self, weights):
        compressor = BaseCompressor.get_value_from_registry(self.scheme.format)
        tensors = compressor.compress({"weight": weights} | self._observe(weights), self.scheme)
        if (global_scale := tensors.get("weight_global_scale")) is None:
            return tensors, compressor.decompress(tensors, self.scheme)["weight"].float()
        # Its own `decompress` would round to bfloat16.
        values = unpack_fp4_from_uint8(tensors["weight_packed"], *weights.shape).float()
        scales, args = tensors["weight_scale"].float(), self.scheme.weights
        return tensors, dequantize(values, scales, args=args, global_scale=global_scale)

    def _observe(self, weights):
        args, (rows, columns) = self.scheme.weights, weights.shape
        by_strategy = {"tensor": weights.shape, "channel": (1, columns)}
        block = by_strategy.get(args.strategy) or args.block_structure or (1, args.group_size)
        padded = functional.pad(weights, (0, -columns % block[1], 0, -rows % block[0]))
        blocks = padded.unflatten(1, (-1, block[1])).unflatten(0, (-1, block[0]))
        low, high = blocks.amin(dim=(1, 3)), blocks.amax(dim=(1, 3))
        if args.strategy == "tensor":
            low, high = low[0], high[0]
        found = {}
        if args.strategy == "tensor_group":
            found["weight_global_scale"] = generate_gparam(low.min(), high.max())
        scales, zeros = calculate_qparams(low, high, args, found.get("weight_global_scale"))
        return found | {"weight_scale": scales, "weight_zero_point": zeros}


class ActOrder(Compressed):
    """Today's library no longer writes `weight_g_idx`, so its columns are scattered afterwards."""

    def __call__(self, weights):
        args, count = self.scheme.weights, weights.shape[1]
        places = torch.randperm(count, generator=torch.Generator().manual_seed(0))
        tensors, rounded = super().__call__(weights[:, places.argsort()])
        levels = unpack_from_int32(tensors["weight_packed"], args.num_bits, weights.shape)
        tensors["weight_packed"] = pack_to_int32(levels[:, places], args.num_bits)
        return tensors | {"weight_g_idx": (places // args.group_size).int()}, rounded[:, places]


def compressed_config(*writers):
    groups = {f"group_{n}": writer.scheme for n, writer in enumerate(writers)}
    format_ = writers[0].scheme.format if len(writers) == 1 else "mixed-precision"
    config = QuantizationConfig(
        config_groups=groups, format=format_, quantization_status="compressed", ignore=["lm_head"]
    )
    return config.model_dump(mode="json")


@dataclass
class Fp8:
    """transformers' fine-grained FP8. Without a block, as Ministral 3 is published."""

    block: tuple[int, int] | None
    scale_fmt: str = "float"
    scale_name: str = "weight_scale_inv"

    @property
    def config(self):
        return json.loads(self._settings().to_json_string(use_diff=False))

    def __call__(self, weights):
        (rows, columns), block = weights.shape, self.block or weights.shape
        # Its writer takes only whole blocks, although its reader knows DeepSeek's ragged ones.
        padded = functional.pad(weights, (0, -columns % block[1], 0, -rows % block[0]))
        writer = finegrained_fp8.Fp8Quantize(SimpleNamespace(quantization_config=self._settings()))
        codes, scales = writer.convert({"a.weight": padded}).values()
        codes, more = codes[:rows, :columns], {}
        if not self.block:
            scales, more = scales.reshape(()), {"activation_scale": torch.tensor(0.5)}
        if read := getattr(finegrained_fp8, "_dequantize_fp8_weight", None):
            rounded = read(codes, scales, self.block, torch.float32)
        else:  # The GPU check may meet an older transformers.
            rounded = codes.float() * scales.float().kron(torch.ones(block))[:rows, :columns]
        return {"weight": codes, self.scale_name: scales} | more, rounded

    def _settings(self):
        return transformers.FineGrainedFP8Config(
            weight_block_size=self.block, scale_fmt=self.scale_fmt
        )


@dataclass
class ModelOptNvfp4:
    """compressed-tensors' NVFP4 under other names, with the reciprocal of its global scale."""

    config: dict = field(
        default_factory=lambda: {"quant_method": "modelopt", "quant_algo": "NVFP4"}
    )

    def __call__(self, weights):
        theirs, rounded = Compressed("NVFP4A16")(weights)
        return {
            "weight": theirs["weight_packed"],
            "weight_scale": theirs["weight_scale"],
            "weight_scale_2": 1 / theirs["weight_global_scale"][0],
            "input_scale": torch.tensor(0.5),
        }, rounded


MXFP4_CONFIG = {
    "quant_method": "mxfp4",
    "modules_to_not_convert": [
        "model.layers.*.self_attn",
        "model.layers.*.mlp.router",
        "model.embed_tokens",
        "lm_head",
    ],
}


def mxfp4_experts(stack):
    """For gpt-oss's experts, which transformers reads anywhere but writes only on a GPU."""
    experts = [Compressed("MXFP4A16")(each.T.contiguous())[0] for each in stack]
    blocks = torch.stack([each["weight_packed"] for each in experts]).unflatten(2, (-1, 16))
    scales = torch.stack([each["weight_scale"] for each in experts])
    rounded = mxfp4.convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
    return {"blocks": blocks, "scales": scales}, rounded


def write_scaled(source, folder, config, choose):
    """Returns a quantized checkpoint, and a float32 one with the same weights.

    `choose` returns the writer for a tensor's name, or None to leave it as floats.
    """
    packed, floats = {}, {}
    for file in source.glob("*.safetensors"):
        for name, tensor in load_file(file).items():
            if tensor.ndim < 2 or not (writer := choose(name)):
                packed[name] = floats[name] = tensor
                continue
            tensors, floats[name] = writer(tensor)
            stem = name.removesuffix("weight") if name.endswith(".weight") else f"{name}_"
            packed |= {stem + part: each for part, each in tensors.items()}
    fields = json.loads((source / "config.json").read_text())
    for name, tensors, more in (
        ("packed", packed, {"quantization_config": config}),
        ("floats", floats, {}),
    ):
        shutil.copytree(source, folder / name, ignore=shutil.ignore_patterns("*.safetensors*"))
        save_tensors(tensors, folder / name)
        (folder / name / "config.json").write_text(json.dumps(fields | more))
    return folder / "packed", folder / "floats"


def save_tensors(tensors, folder):
    contiguous = {name: tensor.detach().contiguous() for name, tensor in tensors.items()}
    save_file(contiguous, folder / "model.safetensors", {"format": "pt"})
