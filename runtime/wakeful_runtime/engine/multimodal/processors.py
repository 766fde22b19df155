"""Turns an image into the tower's inputs, and into the tokens that stand for it in a prompt.

Pixels are always resized by Pillow, whether or not torchvision is installed: replicas must agree.
The whole processors of the newer families import torchvision, so only their image processors come
from transformers, and their tokens are laid out here.
"""

from dataclasses import dataclass
from math import ceil
from typing import Any, Protocol

import torch
import transformers
from PIL import ImageOps
from PIL.Image import Image as Pixels

from wakeful_runtime.engine.multimodal import families
from wakeful_runtime.processing.tokenizer.hf import HfTokenizer

LOCAL: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}
_COARSE_TOKENS = 256

_library: Any = transformers

Tile = dict[str, torch.Tensor]
"""The tower's arguments for one part of an image."""


@dataclass(frozen=True, slots=True)
class ImageInputs:
    tokens: list[int]
    tiles: list[Tile]
    mrope_width: int | None = None
    """As in `ImageEmbeddings`."""


class ImageProcessor(Protocol):
    def __call__(self, pixels: Pixels, is_coarse: bool) -> ImageInputs: ...


def load_processor(family: families.VisionFamily, model: Any) -> ImageProcessor:
    match family:
        case families.QwenVL():
            return _QwenProcessor(family)
        case families.Gemma3():
            return _Gemma3Processor(family)
        case families.Gemma4():
            return _Gemma4Processor(family)
        case families.Mistral3():
            return _PixtralProcessor(family, model.config)
    return _TilingProcessor(family, model)


class _TilingProcessor:
    """transformers' whole processor, for towers that take squares of a fixed size."""

    def __init__(self, family: families.VisionFamily, model: Any) -> None:
        folder = family.folder
        if model.config.model_type != "smolvlm":
            self._processor = _library.AutoProcessor.from_pretrained(folder, backend="pil", **LOCAL)
            return
        # SmolVLM's processor needs more packages, for video. For images it equals Idefics3's.
        self._processor = _library.Idefics3Processor(
            _library.Idefics3ImageProcessorPil.from_pretrained(folder, **LOCAL),
            _library.AutoTokenizer.from_pretrained(folder, **LOCAL),
            image_seq_len=model.model.image_seq_len,
        )

    def __call__(self, pixels: Pixels, is_coarse: bool) -> ImageInputs:
        splits = hasattr(self._processor.image_processor, "do_image_splitting")
        inputs = self._processor(
            images=[pixels],
            text=self._processor.image_token,
            add_special_tokens=False,
            return_tensors="pt",
            **({"do_image_splitting": False} if is_coarse and splits else {}),
        )
        return ImageInputs(inputs["input_ids"][0].tolist(), self._tiles(inputs))

    def _tiles(self, inputs: Any) -> list[Tile]:
        if "image_sizes" in inputs:
            # The tower joins these tiles itself.
            return [{name: inputs[name] for name in ("pixel_values", "image_sizes")}]
        whole = {name: value for name, value in inputs.items() if name.startswith("pixel_")}
        if whole["pixel_values"].ndim < 5:
            return [whole]
        count = whole["pixel_values"].shape[1]
        return [{name: x[:, n : n + 1] for name, x in whole.items()} for n in range(count)]


class _QwenProcessor:
    def __init__(self, family: families.QwenVL) -> None:
        self._family = family
        self._processor = _library.Qwen2VLImageProcessorPil.from_pretrained(family.folder, **LOCAL)

    def __call__(self, pixels: Pixels, is_coarse: bool) -> ImageInputs:
        processor, merge_size = self._processor, self._processor.merge_size
        # Despite their names, these two sizes are areas. The smaller is rounded up, and needs room.
        area = _max_tokens(self._family, is_coarse) * (processor.patch_size * merge_size) ** 2
        size = {
            "shortest_edge": min(processor.size.shortest_edge, area // 4),
            "longest_edge": min(processor.size.longest_edge, area),
        }
        inputs = dict(processor([pixels], size=size, return_tensors="pt"))
        _, height, width = (inputs["image_grid_thw"][0] // merge_size).tolist()
        return ImageInputs([self._family.token_id("image")] * height * width, [inputs], width)


class _Gemma3Processor:
    def __init__(self, family: families.Gemma3) -> None:
        self._tokens = _gemma_tokens(family, family.bidirectional_tokens)
        self._processor = _library.Gemma3ImageProcessorPil.from_pretrained(family.folder, **LOCAL)

    def __call__(self, pixels: Pixels, is_coarse: bool) -> ImageInputs:
        inputs = self._processor([pixels], do_pan_and_scan=False, return_tensors="pt")
        return ImageInputs(self._tokens, [{"pixel_values": inputs["pixel_values"]}])


class _Gemma4Processor:
    def __init__(self, family: families.Gemma4) -> None:
        self._family = family
        processor = _library.Gemma4ImageProcessorPil.from_pretrained(family.folder, **LOCAL)
        if isinstance(family, families.Gemma4Unified):
            # Its own processor needs torchvision, and joins each token's patches into one.
            processor.patch_size *= processor.pooling_kernel_size
            processor.pooling_kernel_size = 1
        self._processor = processor

    def __call__(self, pixels: Pixels, is_coarse: bool) -> ImageInputs:
        budget = self._family.token_budgets[0] if is_coarse else self._family.max_tokens
        inputs = self._processor([pixels], max_soft_tokens=budget, return_tensors="pt")
        count = int(inputs["num_soft_tokens_per_image"][0])
        # The patches that follow only pad a batch, and would need a mask over all pairs.
        patches = count * self._processor.pooling_kernel_size**2
        tile = {name: inputs[name][:, :patches] for name in ("pixel_values", "image_position_ids")}
        return ImageInputs(_gemma_tokens(self._family, count), [tile])


class _PixtralProcessor:
    def __init__(self, family: families.Mistral3, config: Any) -> None:
        self._family = family
        self._processor = _library.PixtralImageProcessorPil.from_pretrained(family.folder, **LOCAL)
        self._token_side: int = config.vision_config.patch_size * config.spatial_merge_size
        ids = HfTokenizer(family.folder).control_ids
        self._break_id, self._end_id = ids["[IMG_BREAK]"], ids["[IMG_END]"]

    def __call__(self, pixels: Pixels, is_coarse: bool) -> ImageInputs:
        side = self._token_side
        if max(pixels.size) <= side:
            # transformers' projector fails on an image of a single token.
            pixels = ImageOps.contain(pixels, (2 * side, 2 * side))
        size = {"longest_edge": self._longest_edge(pixels, _max_tokens(self._family, is_coarse))}
        inputs = dict(self._processor([pixels], size=size, patch_size=side, return_tensors="pt"))
        height, width = (inputs["image_sizes"][0] // side).tolist()
        rows = ([self._family.token_id("image")] * width + [self._break_id]) * height
        return ImageInputs([*rows[:-1], self._end_id], [inputs])

    def _longest_edge(self, pixels: Pixels, limit: int) -> int:
        """In pixels: the processor's own, or the longest at which the image has `limit` tokens."""
        side, (short, long) = self._token_side, sorted(pixels.size)
        edge: int = min(self._processor.size.longest_edge, long)
        while edge > 2 * side and ceil(edge / side) * ceil(edge * short / long / side) > limit:
            edge = (edge - 1) // side * side
        return edge


def _max_tokens(family: families.VisionFamily, is_coarse: bool) -> int:
    return min(family.max_tokens, _COARSE_TOKENS) if is_coarse else family.max_tokens


def _gemma_tokens(family: families.VisionFamily, count: int) -> list[int]:
    return [family.token_id("boi"), *[family.token_id("image")] * count, family.token_id("eoi")]
