"""The watermark of transformers, with its default settings except for the key."""

import ctypes
import os
import sys
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from wakeful_runtime.engine.sample.filters import Floats
from wakeful_runtime.engine.sample.logits_processors import LogitsEdits

_CACHED_GREEN_LISTS = 1024


class WatermarkProcessor:
    """Creating it imports torch, which takes seconds, so an engine's requests all share one."""

    def __init__(self, vocab_size: int, key: int) -> None:
        if is_only_torch_user := "torch" not in sys.modules:
            _load_torch_library()
        import torch
        from transformers.generation.logits_process import WatermarkLogitsProcessor

        if is_only_torch_user:
            # Idle torch threads would spin and compete with the CPU kernels' threads.
            torch.set_num_threads(1)
        # A GPU's generator gives other green lists, which a detector would have to know.
        processor = WatermarkLogitsProcessor(vocab_size, "cpu", hashing_key=key)
        self._bias = np.float32(processor.bias)

        @lru_cache(_CACHED_GREEN_LISTS)
        def green_list(token: int) -> NDArray[np.uint8]:
            scores = processor(torch.tensor([[token]]), torch.zeros(1, vocab_size))
            return np.packbits(scores[0].numpy() != 0)

        self._green_list = green_list

    def apply(self, logits: Floats, tokens: list[int]) -> None:
        logits += self._bias * np.unpackbits(self._green_list(tokens[-1]), count=len(logits))

    def add_edits(self, edits: LogitsEdits, tokens: list[int]) -> bool:
        return False


def _load_torch_library() -> None:
    """Loads libtorch through ctypes, which releases the GIL. If that fails, the import loads it.

    An import would hold the GIL while the library loads, and pause every stream.
    """
    if (spec := find_spec("torch")) and spec.origin:
        library = Path(spec.origin).with_name("lib") / "libtorch.so"
        ctypes.CDLL(None).dlopen(os.fsencode(library), os.RTLD_NOW)
