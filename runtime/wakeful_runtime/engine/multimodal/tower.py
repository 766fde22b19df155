"""A model's vision tower and projector, as transformers defines them.

They load while the language model runs on another thread. `from_pretrained` would change torch's
default dtype under it, and would want the language model's weights as well, so it is not used.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from torch import nn
from torch.nn.utils import parametrize
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightRenaming, rename_source_key

from wakeful_runtime.engine.loader.checkpoint import damaged, is_float
from wakeful_runtime.engine.loader.quantization import QuantizationConfig
from wakeful_runtime.engine.multimodal.families import VisionFamily, is_in_tower
from wakeful_runtime.engine.multimodal.processors import LOCAL, Tile, load_processor
from wakeful_runtime.engine.multimodal.weights import map_tower
from wakeful_runtime.engine.ops.packed import PackedWeight
from wakeful_runtime.engine.ops.torch.cuda import translate_gpu_oom, usable_dtype
from wakeful_runtime.engine.ops.torch.transfer import as_tensor
from wakeful_runtime.model_store import files
from wakeful_runtime.utils.errors import unsupported_model

_REMEDY = "Lower WAKEFUL_MAX_IMAGE_TOKENS or WAKEFUL_KV_CACHE_BYTES, or use a larger GPU"


class VisionTower:
    """`process` must stay on one thread, and `encode` may run on another."""

    def __init__(self, family: VisionFamily, device: str, threads: int) -> None:
        self._device, self._threads = torch.device(device), threads
        self._model = _load_model(family)
        self.process = load_processor(family, self._model)
        self.weight_bytes = sum(each.nbytes for each in self._model.parameters())
        self._dtype = torch.float32
        if device == "cpu":
            _compute_in_float32(self._model)
            return
        stored = max(self._model.parameters(), key=torch.numel).dtype
        self._dtype = getattr(torch, usable_dtype(str(stored).removeprefix("torch."), self._device))
        with translate_gpu_oom("the vision tower", _REMEDY):
            # Buffers keep their dtype, since RoPE's frequencies need all of float32.
            for parameter in self._model.parameters():
                parameter.data = parameter.data.to(self._dtype)
            self._model.to(device)

    @torch.inference_mode()
    def encode(self, tile: Tile) -> NDArray[np.float32]:
        """Returns the tile's rows of `ImageEmbeddings.vectors`."""
        torch.set_num_threads(self._threads)
        with translate_gpu_oom("this image", _REMEDY):
            inputs = {name: value.to(self._device) for name, value in tile.items()}
            inputs["pixel_values"] = inputs["pixel_values"].to(self._dtype)
            output = self._model.get_image_features(**inputs, return_dict=True)
        levels = [output.pooler_output, *(getattr(output, "deepstack_features", None) or ())]
        return np.hstack([level.float().numpy(force=True) for (level,) in levels])


class _Upcast(nn.Module):
    def forward(self, weight: torch.Tensor) -> torch.Tensor:
        return weight.float()


def _compute_in_float32(model: nn.Module) -> None:
    """Most CPUs are slow in 16 bits. Matrices stay memory-mapped, and are upcast when used."""
    for module in list(model.modules()):
        for name, parameter in list(module.named_parameters(recurse=False)):
            if isinstance(module, nn.Linear) and name == "weight":
                parametrize.register_parametrization(module, name, _Upcast(), unsafe=True)
            else:
                parameter.data = parameter.data.float()


def _load_model(family: VisionFamily) -> Any:
    """Returns the whole model's wrapper, without its language model and any audio tower."""
    config = transformers.AutoConfig.from_pretrained(family.folder, **LOCAL)
    auto: Any = transformers.AutoModelForImageTextToText
    with torch.device("meta"):
        model = auto.from_config(config, dtype=torch.float32)
    renamings = [x for x in get_model_conversion_mapping(model) if isinstance(x, WeightRenaming)]
    model.lm_head = None
    for name, _ in list(model.model.named_children()):
        if not is_in_tower(name):
            setattr(model.model, name, None)
    _compute_buffers(model)
    wanted = model.state_dict()
    stored = {
        rename_source_key(name, renamings, [], model.base_model_prefix, wanted)[0]: tensor
        for name, tensor in _stored_tensors(family)
    }
    for name, empty in wanted.items():
        if name in stored and stored[name].shape == empty.shape:
            continue
        if (quantized := QuantizationConfig.of(family.config)) and not quantized.is_packed:
            raise unsupported_model(
                f"The model takes no images, since its vision tower is in {quantized.method}'s"
                " format. Use the original model with quantize."
            )
        raise damaged(f"there is no floating-point tensor {name} shaped {tuple(empty.shape)}")
    model.load_state_dict({name: stored[name] for name in wanted}, assign=True)
    return model.eval().requires_grad_(False)


def _compute_buffers(model: Any) -> None:
    """Fills in those that no checkpoint stores, such as RoPE's frequencies."""
    for name, buffer in list(model.named_buffers()):
        owner, _, field = name.rpartition(".")
        setattr(model.get_submodule(owner), field, torch.empty_like(buffer, device="cpu"))
    model.initialize_weights()


def _stored_tensors(family: VisionFamily) -> Iterator[tuple[str, torch.Tensor]]:
    """The tower's. Unless they are quantized, they are views of the mapped files."""
    if (tensors := map_tower(family)) is not None:
        for name, stored in tensors.items():
            if isinstance(stored, PackedWeight):
                yield name, torch.from_numpy(stored.dense()).to(torch.bfloat16).contiguous()
            elif is_float(stored):
                yield name, as_tensor(stored)
        return
    for file in files.select_in(files.MODEL, family.folder).weights:
        if file.endswith(".bin"):
            pickled = torch.load(family.folder / file, "cpu", weights_only=True, mmap=True)
            yield from ((name, tensor) for name, tensor in pickled.items() if is_in_tower(name))
