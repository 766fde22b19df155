"""The runner with no model, as if it were on a device. It is apart because it imports torch."""

from dataclasses import replace

import torch

from tests.runtime.engine.fakes import FakeRunner
from wakeful_runtime.engine.sample.device_logits import DeviceLogits
from wakeful_runtime.engine.sample.torch_sampler import TorchLogits


class FakeAsyncRunner(FakeRunner):
    """As with a CUDA graph, a step overwrites the logits of the one before."""

    def __init__(self, *arguments, **info):
        super().__init__(*arguments, **{"max_placeholders": 99} | info)
        self._last_logits, self._sampled = torch.empty(0), torch.zeros(99, dtype=torch.int64)

    def forward(self, batch):
        self._last_logits.fill_(torch.nan)
        sampled = self._sampled.tolist()
        resolved = [
            replace(each, token_ids=[sampled[x] if x < 0 else x for x in each.token_ids])
            for each in batch
        ]
        self._last_logits = logits = torch.from_numpy(super().forward(resolved))
        return DeviceLogits(TorchLogits(logits, self._sampled), [*range(len(logits))])
