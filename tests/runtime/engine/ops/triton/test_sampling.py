"""The sampling kernel picks the tokens that the host's sampler picks."""

from itertools import product

import numpy as np
import pytest
import torch

from tests.runtime.engine.ops.triton.compiler import assert_compiles
from wakeful_api.contract.sampling import SamplingParams
from wakeful_runtime.engine.ops.triton import sampling
from wakeful_runtime.engine.sample.device_logits import DeviceLogits, sample_unprocessed
from wakeful_runtime.engine.sample.sampler import SamplingMetadata, sample
from wakeful_runtime.engine.sample.torch_sampler import TorchLogits

pytestmark = pytest.mark.slow

DTYPES = [torch.bfloat16, torch.float16, torch.float32]


def test_the_check_passes_over_several_blocks(kernel_device):
    sampling.check(kernel_device, torch.bfloat16)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_filters_at_their_extremes(kernel_device, dtype, monkeypatch):
    monkeypatch.setattr(sampling, "_BLOCK", 1024)
    monkeypatch.setattr(torch.Tensor, "sort", None)
    random = np.random.default_rng(DTYPES.index(dtype))
    kinds = [*product((0.01, 0.7, 3, 1e9), (0, 2, 30, 600), (1, 0.999, 0.5, 1e-50), (0, 0.1, 1))]
    names = ("temperature", "top_k", "top_p", "min_p")
    chosen = random.permutation(len(kinds))[: None if kernel_device.type == "cuda" else 12]
    samplings = [SamplingParams(**dict(zip(names, kinds[n], strict=True))) for n in chosen]
    metadata = [SamplingMetadata(each, -n, 2**20 + n) for n, each in enumerate(samplings)]
    # Rows of either sign, with ties, banned tokens and both zeros.
    values = random.standard_normal((len(metadata), 777)).round(1)
    values += random.choice([0, -2, -30, 9], (len(metadata), 1))
    values[:, ::3] = -np.inf
    logits = torch.from_numpy(values).to(dtype)
    on_device = DeviceLogits(TorchLogits(logits.to(kernel_device)), [*range(len(logits))])
    expected = sample(logits[:, :701].float().numpy(), metadata)
    assert sample_unprocessed(on_device, metadata, 701) == expected


def test_it_compiles(card):
    # An odd vocabulary is loaded without vectors, and edited rows are float32.
    dtype, width = {80: (DTYPES[1], 50257), 89: (DTYPES[2], 151936)}.get(
        card.capability, (DTYPES[0], 128256)
    )
    logits = torch.empty(4, width, dtype=dtype, device="meta")
    table = torch.empty(4, 7, dtype=torch.int64, device="meta")
    assert_compiles(lambda: sampling.sample(logits, table), card)
