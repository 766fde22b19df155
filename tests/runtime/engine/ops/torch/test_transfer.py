"""Weights arrive whole through the pinned buffers, however they lie in the checkpoint."""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from wakeful_runtime.engine.ops.torch import transfer


class LateCopies(TorchDispatchMode):
    """As a stream that lags as far as it may: a copy happens only when something waits for it."""

    def __init__(self):
        super().__init__()
        self.pending, self.done = [], 0

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        if operator is torch.ops.aten.copy_.default and arguments[2:] == (True,):
            self.pending.append(arguments[:2])
            return arguments[0]
        return operator(*arguments, **(options or {}))

    def run_until(self, end):
        for target, source in self.pending[self.done : end]:
            target.copy_(source)
        self.done = max(self.done, end)


@pytest.fixture
def synchronize(device, monkeypatch):
    if device.type == "cuda":
        yield torch.cuda.synchronize
        return

    class Event:
        end = 0

        def record(self, _):
            self.end = len(stream.pending)

        def synchronize(self):
            stream.run_until(self.end)

    monkeypatch.setattr(torch.cuda, "Event", Event)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: None)
    monkeypatch.setattr(transfer, "_pinned_bytes", lambda n: torch.empty(n, dtype=torch.uint8))
    with LateCopies() as stream:
        yield lambda: stream.run_until(len(stream.pending))


def test_tensors_of_any_layout_arrive_whole(device, synchronize):
    numbers = np.random.default_rng(0).integers(0, 1 << 14, (3, 50, 70), np.uint16)
    numbers.flags.writeable = False
    whole = transfer.as_tensor(numbers)
    sources = [
        whole,
        whole[0, 10:31, 35:],  # a rank's shard
        whole[1].T,
        whole.view(1, -1),  # a row that is larger than a buffer
        whole[0, 0, :3].float(),
        whole[0, :0],
        whole[0, 0, 0],
    ]
    with torch.inference_mode():
        buffers = transfer.PinnedBuffers(device, size=1000)
    copies = [buffers.upload(each) for each in sources]
    synchronize()
    for source, copy in zip(sources, copies, strict=True):
        assert (copy.device, copy.is_contiguous()) == (device, True)
        assert torch.equal(copy.cpu(), source)
