"""Lets a step read the tokens that the step before it sampled, without the host.

The table holds each id of the vocabulary at its own index, and the last sampled tokens at its end.
A placeholder is a negative index, so one lookup resolves all of a step's ids, in a CUDA graph too.
"""

from dataclasses import replace

import torch

from wakeful_runtime.engine.loader.weights import TensorParallel
from wakeful_runtime.engine.ops.batch import InputBatch
from wakeful_runtime.engine.ops.torch.batch import DeviceBatch
from wakeful_runtime.engine.runner import ModelInfo


class TokenTable:
    def __init__(self, info: ModelInfo, device: torch.device, tp: TensorParallel) -> None:
        size = info.vocab_size + info.max_placeholders
        # The sampler writes to it outside inference mode.
        with torch.inference_mode(False):
            self.tensor = torch.arange(size, device=device) % info.vocab_size
        self._sampled = self.tensor[info.vocab_size :]
        self._tp = tp

    def share(self, batch: InputBatch) -> None:
        """Sends rank 0's tokens to the other ranks, if the step needs them. All must call it."""
        if (communicator := self._tp.communicator) and batch.token_ids.min() < 0:
            if self._tp.rank:
                self._sampled.zero_()
            self._sampled.copy_(communicator.all_reduce(self._sampled))

    def resolve(self, batch: DeviceBatch) -> DeviceBatch:
        return replace(batch, token_ids=self.tensor[batch.token_ids])
