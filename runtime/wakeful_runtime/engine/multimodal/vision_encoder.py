"""Reads and encodes the pictures of requests, beside the engine and off the event loop.

Encoding takes seconds on a CPU, so it is no part of a step: it has a thread of its own, and a
request reaches the scheduler with its vectors made. Reading is much quicker and tells how many
tokens a picture takes, so a prompt that cannot fit is refused before anything is encoded.
"""

import asyncio
import hashlib
import json
import logging
import os
import sys
from collections import OrderedDict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from wakeful_api.contract.chat import Image
from wakeful_api.contract.errors import ErrorCode, FatalError, RequestError
from wakeful_api.contract.limits import Limits
from wakeful_runtime.engine.loader.checkpoint import map_tensors
from wakeful_runtime.engine.multimodal import image_io as files
from wakeful_runtime.engine.multimodal.families import is_in_tower, placeholder_id, takes_images
from wakeful_runtime.engine.runner import ImageEmbeddings
from wakeful_runtime.model_store.config import unsupported
from wakeful_runtime.utils.units import MIB

if TYPE_CHECKING:
    from wakeful_runtime.engine.multimodal.tower import Tile, VisionTower

logger = logging.getLogger(__name__)

_PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
# A chat sends its pictures again with every turn.
_REMEMBERED_BYTES, _REMEMBERED_PICTURES = 128 * MIB, 256
# For torch and transformers, a picture's pixels, the tower's activations and what is remembered.
_WORKING_BYTES = 768 * MIB


@dataclass(slots=True, eq=False)
class ProcessedImage:
    """A picture that has been read. It keeps its file, since its pixels are many times larger."""

    digest: bytes
    tokens: list[int]
    """What stands for it in a prompt."""
    is_coarse: bool
    file: bytes = field(repr=False)
    vectors: NDArray[np.float32] | None = field(default=None, repr=False)

    @property
    def size(self) -> int:
        held = len(self.file) + sys.getsizeof(self.tokens)
        return held if self.vectors is None else held + self.vectors.nbytes


class VisionEncoder:
    """Used from the event loop."""

    working_bytes = _WORKING_BYTES

    def __init__(
        self,
        tower: Callable[[], "VisionTower"],
        placeholder_id: int,
        weight_bytes: int,
        limits: Limits,
    ) -> None:
        self.placeholder_id = placeholder_id
        self.weight_bytes = weight_bytes
        self._tower, self._limits = tower, limits
        self._reader = ThreadPoolExecutor(1, "picture-reader")
        self._encoder = ThreadPoolExecutor(1, "picture-encoder")
        self._turn = asyncio.Lock()
        self._known: OrderedDict[bytes, ProcessedImage] = (
            OrderedDict()
        )  # The reader's. Oldest first.

    async def read(self, images: Sequence[Image], *, field: str) -> list[ProcessedImage]:
        if len(images) > self._limits.max_images:
            message = f"There are {len(images)} images, and the limit is {self._limits.max_images}."
            raise RequestError(ErrorCode.INVALID_REQUEST, message, field=field)
        tasks = [asyncio.create_task(self._read(image)) for image in images]
        sights: list[ProcessedImage] = []
        try:
            for task in tasks:
                sights.append(await task)
        except RequestError as error:
            message = f"Image {len(sights) + 1}: {error.problem.message}"
            raise RequestError(error.problem.code, message, field=field) from error
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        return sights

    async def encode(self, sight: ProcessedImage, start: int) -> ImageEmbeddings:
        """`start` is the position of the first of its tokens."""
        if sight.vectors is None:
            async with self._turn:
                if sight.vectors is None:
                    sight.vectors = await self._vectors(sight)
        places = np.flatnonzero(np.array(sight.tokens) == self.placeholder_id)
        return ImageEmbeddings(sight.digest, start + places, sight.vectors)

    async def _read(self, image: Image) -> ProcessedImage:
        run, limits = asyncio.get_running_loop().run_in_executor, self._limits
        if files.is_remote(image.url):
            from wakeful_api.contract.urls import fetch

            file = await fetch(
                image.url, max_bytes=limits.max_image_bytes, timeout_s=limits.max_fetch_seconds
            )
        else:
            file = await run(self._reader, files.unpack, image.url, limits.max_image_bytes)
        return await run(self._reader, self._recognize, file, image.is_coarse)

    def _recognize(self, file: bytes, is_coarse: bool) -> ProcessedImage:
        digest = hashlib.sha256(file).digest() + bytes([is_coarse])
        if digest not in self._known:
            pixels = files.decode(file, self._limits.max_image_pixels)
            tokens = self._open_tower().tokens(pixels, is_coarse)
            self._known[digest] = ProcessedImage(digest, tokens, is_coarse, file)
        self._known.move_to_end(digest)
        sight, size = self._known[digest], sum(each.size for each in self._known.values())
        while len(self._known) > (1 if size > _REMEMBERED_BYTES else _REMEMBERED_PICTURES):
            size -= self._known.popitem(last=False)[1].size
        return sight

    def _open_tower(self) -> "VisionTower":
        try:
            return self._tower()
        except FatalError as error:
            logger.exception("The vision tower cannot be loaded.")
            raise RequestError(ErrorCode.NOT_SUPPORTED, error.failure.message) from error

    async def _vectors(self, sight: ProcessedImage) -> NDArray[np.float32]:
        """Tile by tile, so that a request that is given up stops soon."""

        def cut() -> list["Tile"]:
            pixels = files.decode(sight.file, self._limits.max_image_pixels)
            return self._tower().tiles(pixels, sight.is_coarse)

        run = asyncio.get_running_loop().run_in_executor
        tiles = await run(self._reader, cut)
        parts = [await run(self._encoder, self._tower().encode, tile) for tile in tiles]
        vectors, wanted = np.concatenate(parts), sight.tokens.count(self.placeholder_id)
        if len(vectors) != wanted:
            raise RequestError(
                ErrorCode.NOT_SUPPORTED,
                f"The model's processor leaves {wanted} places for an image that its vision tower"
                f" turns into {len(vectors)} vectors. Mend its processor_config.json.",
            )
        return vectors


def load_vision_encoder(
    folder: Path, *, gpus: int, threads: int, limits: Limits | None = None
) -> VisionEncoder | None:
    """Where the runner needs no torch, the tower waits for the first picture."""
    config = json.loads((folder / "config.json").read_bytes())
    if not takes_images(config):
        return None
    if not any((folder / name).exists() for name in _PROCESSOR_FILES):
        logger.warning("The model takes no images, since it has no %s.", _PROCESSOR_FILES[0])
        return None
    tower = cache(partial(_load_tower, folder, "cuda" if gpus else "cpu", threads))
    # transformers changes torch's defaults while it loads, which a running model must not see.
    if "torch" in sys.modules:
        size = tower().weight_bytes
    else:
        size = sum(each.nbytes for name, each in map_tensors(folder).items() if is_in_tower(name))
    return VisionEncoder(tower, placeholder_id(config), size, limits or Limits())


def _load_tower(folder: Path, device: str, threads: int) -> "VisionTower":
    # Read when torch is imported. Its threads would otherwise spin on the cores that ours need.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    from wakeful_runtime.engine.multimodal.tower import VisionTower

    try:
        return VisionTower(folder, device, threads)
    except (FatalError, MemoryError):
        raise
    # transformers' errors for bad files have no common base.
    except Exception as error:
        cause = " ".join(str(error).split())[:300].rstrip(".")
        raise unsupported(
            f"The model's processor or vision tower cannot be loaded ({cause}). Fetch or copy"
            " the model again."
        ) from error
