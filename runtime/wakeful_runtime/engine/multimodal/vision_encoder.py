"""Reads and encodes the images of requests, off the engine's thread and the event loop.

Encoding takes seconds on a CPU, so it is not part of a step: it has its own thread, and a request
reaches the scheduler with its embeddings ready. Reading is much quicker and tells how many tokens
an image takes, so a prompt that cannot fit is refused before anything is encoded.
"""

import asyncio
import hashlib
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
from wakeful_api.contract.errors import ErrorCode, FatalError, RequestError, invalid_request
from wakeful_api.contract.limits import Limits
from wakeful_runtime.engine.loader.checkpoint import map_tensors
from wakeful_runtime.engine.multimodal import image_io
from wakeful_runtime.engine.multimodal.families import is_in_tower, placeholder_id, takes_images
from wakeful_runtime.engine.runner import ImageEmbeddings
from wakeful_runtime.model_store.files import CONFIG, read_json
from wakeful_runtime.utils.errors import unsupported_model
from wakeful_runtime.utils.units import MIB

if TYPE_CHECKING:
    from wakeful_runtime.engine.multimodal.tower import Tile, VisionTower

logger = logging.getLogger(__name__)

_PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
# Images are cached because a chat sends them again with every turn.
_MAX_CACHED_BYTES, _MAX_CACHED_IMAGES = 128 * MIB, 256


@dataclass(slots=True, eq=False)
class ProcessedImage:
    """An image whose tokens are known. It keeps its file, since the pixels are far larger."""

    digest: bytes
    tokens: list[int]
    """The tokens that replace its placeholder in a prompt."""
    is_coarse: bool
    file: bytes = field(repr=False)
    embeddings: NDArray[np.float32] | None = field(default=None, repr=False)
    """`[num_placeholders, hidden_size]`, once it is encoded."""

    @property
    def size(self) -> int:
        base = len(self.file) + sys.getsizeof(self.tokens)
        return base if self.embeddings is None else base + self.embeddings.nbytes


class VisionEncoder:
    """Its methods are called on the event loop."""

    working_bytes = 768 * MIB
    """Memory for torch and transformers, an image's pixels, the activations and the cache."""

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
        self._reader = ThreadPoolExecutor(1, "image-reader")
        self._encoder = ThreadPoolExecutor(1, "image-encoder")
        self._encode_lock = asyncio.Lock()
        self._cache: OrderedDict[bytes, ProcessedImage] = OrderedDict()  # LRU, reader thread only

    async def read(self, images: Sequence[Image], *, field: str) -> list[ProcessedImage]:
        if len(images) > self._limits.max_images:
            message = f"There are {len(images)} images, and the limit is {self._limits.max_images}."
            raise invalid_request(message, field)
        tasks = [asyncio.create_task(self._read(image)) for image in images]
        processed: list[ProcessedImage] = []
        try:
            for task in tasks:
                processed.append(await task)
        except RequestError as error:
            message = f"Image {len(processed) + 1}: {error.problem.message}"
            raise RequestError(error.problem.code, message, field=field) from error
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        return processed

    async def encode(self, image: ProcessedImage, start: int) -> ImageEmbeddings:
        """`start` is the position of the image's first token in the sequence."""
        if image.embeddings is None:
            async with self._encode_lock:
                if image.embeddings is None:
                    image.embeddings = await self._run_tower(image)
        offsets = np.flatnonzero(np.array(image.tokens) == self.placeholder_id)
        return ImageEmbeddings(image.digest, start + offsets, image.embeddings)

    async def _read(self, image: Image) -> ProcessedImage:
        run, limits = asyncio.get_running_loop().run_in_executor, self._limits
        if image_io.is_remote(image.url):
            from wakeful_api.contract.urls import fetch

            file = await fetch(
                image.url, max_bytes=limits.max_image_bytes, timeout_s=limits.max_fetch_seconds
            )
        else:
            file = await run(self._reader, image_io.decode_url, image.url, limits.max_image_bytes)
        return await run(self._reader, self._process, file, image.is_coarse)

    def _process(self, file: bytes, is_coarse: bool) -> ProcessedImage:
        digest = hashlib.sha256(file).digest() + bytes([is_coarse])
        if digest not in self._cache:
            pixels = image_io.decode(file, self._limits.max_image_pixels)
            try:
                tokens = self._tower().tokens(pixels, is_coarse)
            except FatalError as error:
                logger.exception("The vision tower cannot be loaded.")
                raise RequestError(ErrorCode.NOT_SUPPORTED, error.failure.message) from error
            self._cache[digest] = ProcessedImage(digest, tokens, is_coarse, file)
        self._cache.move_to_end(digest)
        image, size = self._cache[digest], sum(each.size for each in self._cache.values())
        while len(self._cache) > (1 if size > _MAX_CACHED_BYTES else _MAX_CACHED_IMAGES):
            size -= self._cache.popitem(last=False)[1].size
        return image

    async def _run_tower(self, image: ProcessedImage) -> NDArray[np.float32]:
        """Encodes one tile at a time, so that a cancelled request stops soon."""

        def split() -> list["Tile"]:
            pixels = image_io.decode(image.file, self._limits.max_image_pixels)
            return self._tower().tiles(pixels, image.is_coarse)

        run = asyncio.get_running_loop().run_in_executor
        tiles = await run(self._reader, split)
        parts = [await run(self._encoder, self._tower().encode, tile) for tile in tiles]
        embeddings, expected = np.concatenate(parts), image.tokens.count(self.placeholder_id)
        if len(embeddings) != expected:
            raise RequestError(
                ErrorCode.NOT_SUPPORTED,
                f"The model's processor leaves {expected} places for an image that its vision tower"
                f" turns into {len(embeddings)} vectors. Mend its processor_config.json.",
            )
        return embeddings


def load_vision_encoder(
    folder: Path, *, gpus: int, threads: int, limits: Limits | None = None
) -> VisionEncoder | None:
    """If the language model runs without torch, the tower is loaded at the first image."""
    config = read_json(folder / CONFIG)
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
    # torch reads this on import. Its threads would otherwise spin on the cores that ours need.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    from wakeful_runtime.engine.multimodal.tower import VisionTower

    try:
        return VisionTower(folder, device, threads)
    except (FatalError, MemoryError):
        raise
    # transformers' errors for bad files have no common base.
    except Exception as error:
        cause = " ".join(str(error).split())[:300].rstrip(".")
        raise unsupported_model(
            f"The model's processor or vision tower cannot be loaded ({cause}). Fetch or copy"
            " the model again."
        ) from error
