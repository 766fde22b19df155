"""A model's processor and vision tower, as transformers defines them."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from PIL.Image import Image as Pixels
from torch import nn
from torch.nn.utils import parametrize

from wakeful_runtime.engine.loader.checkpoint import damaged
from wakeful_runtime.engine.multimodal.families import is_in_tower
from wakeful_runtime.engine.ops.torch.cuda import translate_gpu_oom

_LOCAL: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}

Tile = dict[str, torch.Tensor]
"""The tower's arguments for one part of an image."""


class VisionTower:
    """`tokens` and `tiles` must share one thread, and `encode` may run on another."""

    def __init__(self, folder: Path, device: str, threads: int) -> None:
        self._device, self._threads = device, threads
        self._model = _load_model(folder)
        self._processor = _load_processor(folder, self._model)
        self.weight_bytes = sum(each.nbytes for each in self._model.parameters())
        if device == "cpu":
            _compute_in_float32(self._model)
        with translate_gpu_oom("the vision tower", "Set quantize, or use a larger GPU"):
            self._model.to(device)

    def tokens(self, pixels: Pixels, is_coarse: bool) -> list[int]:
        tokens: list[int] = self._process(pixels, is_coarse)["input_ids"][0].tolist()
        return tokens

    def tiles(self, pixels: Pixels, is_coarse: bool) -> list[Tile]:
        inputs = self._process(pixels, is_coarse)
        if "image_sizes" in inputs:
            # The tower joins these tiles itself.
            return [{name: inputs[name] for name in ("pixel_values", "image_sizes")}]
        whole = {name: value for name, value in inputs.items() if name.startswith("pixel_")}
        if whole["pixel_values"].ndim < 5:
            return [whole]
        count = whole["pixel_values"].shape[1]
        return [{name: x[:, n : n + 1] for name, x in whole.items()} for n in range(count)]

    @torch.inference_mode()
    def encode(self, tile: Tile) -> NDArray[np.float32]:
        """Returns `[num_placeholders_of_the_tile, hidden_size]`."""
        torch.set_num_threads(self._threads)
        inputs = {name: value.to(self._device) for name, value in tile.items()}
        if self._device != "cpu":
            inputs["pixel_values"] = inputs["pixel_values"].to(self._model.dtype)
        (embeddings,) = self._model.get_image_features(**inputs, return_dict=True).pooler_output
        result: NDArray[np.float32] = embeddings.float().numpy(force=True)
        return result

    def _process(self, pixels: Pixels, is_coarse: bool) -> Any:
        splits = hasattr(self._processor.image_processor, "do_image_splitting")
        return self._processor(
            images=[pixels],
            text=self._processor.image_token,
            add_special_tokens=False,
            return_tensors="pt",
            **({"do_image_splitting": False} if is_coarse and splits else {}),
        )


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


def _load_processor(folder: Path, model: Any) -> Any:
    library: Any = transformers
    if model.config.model_type != "smolvlm":
        # Pillow's resizing, whether or not torchvision is installed: replicas must agree.
        return library.AutoProcessor.from_pretrained(folder, backend="pil", **_LOCAL)
    # SmolVLM's processor needs more packages, for video. For images it equals Idefics3's.
    return library.Idefics3Processor(
        library.Idefics3ImageProcessorPil.from_pretrained(folder, **_LOCAL),
        library.AutoTokenizer.from_pretrained(folder, **_LOCAL),
        image_seq_len=model.model.image_seq_len,
    )


def _load_model(folder: Path) -> Any:
    config = transformers.AutoConfig.from_pretrained(folder, **_LOCAL)
    # The model runner loads the language model, so its layers are left out here.
    config.text_config.num_hidden_layers = 0
    vars(config).pop("quantization_config", None)
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    auto: Any = transformers.AutoModelForImageTextToText
    # transformers would otherwise log every layer that was left out.
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity(logging.ERROR)
    try:
        model, report = auto.from_pretrained(
            folder, config=config, dtype="auto", output_loading_info=True, **_LOCAL
        )
    finally:
        transformers.logging.set_verbosity(verbosity)
    if missing := [name for name in report["missing_keys"] if is_in_tower(name)]:
        raise damaged(f"there is no tensor {min(missing)}")
    for name, _ in list(model.named_parameters(remove_duplicate=False)):
        if not is_in_tower(name):
            owner, _, field = name.rpartition(".")
            setattr(model.get_submodule(owner), field, None)
    return model.requires_grad_(False)
