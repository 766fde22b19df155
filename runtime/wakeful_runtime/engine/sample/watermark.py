"""transformers' watermark, with its default settings but for the key."""

import ctypes
import os
import sys
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from wakeful_runtime.engine.sample.edits import LogitsEdits
from wakeful_runtime.engine.sample.filters import Floats

_REMEMBERED_LISTS = 1024


class WatermarkProcessor:
    """Making one imports torch, which takes seconds. One serves all of an engine's requests."""

    def __init__(self, vocab_size: int, key: int) -> None:
        if has_torch_to_itself := "torch" not in sys.modules:
            _load_torch_library()
        import torch
        from transformers.generation.logits_process import WatermarkLogitsProcessor

        if has_torch_to_itself:
            # Its idle threads would spin beside the kernels'.
            torch.set_num_threads(1)
        # A GPU's generator gives other lists, so the detector would have to know the device.
        processor = WatermarkLogitsProcessor(vocab_size, "cpu", hashing_key=key)
        self._bias = np.float32(processor.bias)

        @lru_cache(_REMEMBERED_LISTS)
        def green_after(token: int) -> NDArray[np.uint8]:
            scores = processor(torch.tensor([[token]]), torch.zeros(1, vocab_size))
            return np.packbits(scores[0].numpy() != 0)

        self._green_after = green_after

    def apply(self, logits: Floats, tokens: list[int]) -> None:
        logits += self._bias * np.unpackbits(self._green_after(tokens[-1]), count=len(logits))

    def note(self, edits: LogitsEdits, tokens: list[int]) -> bool:
        return False


def _load_torch_library() -> None:
    """An import would hold the interpreter's lock for this, and stop every stream meanwhile.

    A call through ctypes lets go of it. If the call fails, the import does the work.
    """
    if (spec := find_spec("torch")) and spec.origin:
        library = Path(spec.origin).with_name("lib") / "libtorch.so"
        ctypes.CDLL(None).dlopen(os.fsencode(library), os.RTLD_NOW)
