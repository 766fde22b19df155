"""The device samples the same tokens as the host."""

from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from tests.runtime.engine.fakes import make_sequence
from wakeful_api.contract.errors import RequestError
from wakeful_api.contract.sampling import SamplingParams
from wakeful_runtime.engine.sample.device_logits import DeviceLogits, sample_unprocessed
from wakeful_runtime.engine.sample.logits_processors import (
    BadTokenSequencesProcessor,
    LogitBiasProcessor,
    PenaltiesProcessor,
)
from wakeful_runtime.engine.sample.pipeline import LogitsPipeline
from wakeful_runtime.engine.sample.sampler import NO_TOKEN, SamplingMetadata, sample
from wakeful_runtime.engine.sample.torch_sampler import TorchLogits
from wakeful_runtime.engine.sequence_sampler import SequenceSampler, sample_tokens

WIDTH, END = 1003, 2


def on(device, logits):
    return DeviceLogits(TorchLogits(torch.from_numpy(logits).to(device)), [*range(len(logits))])


def test_every_mix_of_filters_in_one_batch(device):
    random = np.random.default_rng(0)
    kinds = product((0, 0.6, 1.4, 1e9), (0, 1, 7, 5000), (1, 0.9, 0.2, 0), (0, 0.1), (1, 1, 0.5))
    names = ("temperature", "top_k", "top_p", "min_p", "typical_p")
    samplings = [SamplingParams(**dict(zip(names, kind, strict=True))) for kind in kinds]
    samplings.append(SamplingParams(mirostat=2, top_k=1, top_p=0.1))
    random.shuffle(samplings)
    metadata = [SamplingMetadata(each, 2**63 + n, n % 7) for n, each in enumerate(samplings)]
    # In bfloat16, as a GPU's are, many tie.
    logits = torch.from_numpy(3 * random.standard_normal((len(metadata), WIDTH))).bfloat16()
    logits = logits.float().numpy()
    logits[:, ::3] = -np.inf
    logits[0, 5], logits[1], logits[2, 9] = np.nan, -np.inf, np.inf
    for width in (WIDTH, 512):
        tokens = sample_unprocessed(on(device, logits), metadata, width)
        assert tokens == sample(logits[:, :width], metadata)
        assert tokens[:3] == [NO_TOKEN] * 3


def sampler_of(seed, rows, logits_pipeline, allowed=None):
    prompt = np.random.default_rng(seed).integers(0, 12, 30).tolist()
    sequence = make_sequence(
        seed, prompt, 9, SamplingParams(top_k=6), logits_pipeline=logits_pipeline
    )
    answer = SimpleNamespace(eos_ids={END, WIDTH + 5}, allowed=lambda: allowed)
    sampler = SequenceSampler(sequence, answer, rows[seed : seed + 1], [])
    sampler.apply_logits_processors()
    return sampler


def penalties(**fields):
    return PenaltiesProcessor(SamplingParams(**fields), first=0, prompt_length=22)


PIPELINES = {
    "bias": lambda: (LogitsPipeline([LogitBiasProcessor({40: 14.0, 3: -np.inf})]), None),
    "repetition": lambda: (
        LogitsPipeline([penalties(repetition_penalty=1.4, penalty_window=9)]),
        None,
    ),
    "presence": lambda: (LogitsPipeline([penalties(presence_penalty=2)]), None),
    "frequency": lambda: (
        LogitsPipeline([penalties(frequency_penalty=1.5, penalty_window=30)]),
        None,
    ),
    "bad sequences": lambda: (
        LogitsPipeline([BadTokenSequencesProcessor([[1], *([n, 4] for n in range(6))])]),
        None,
    ),
    "minimum length": lambda: (LogitsPipeline(min_length=99), None),
    "grammar": lambda: (LogitsPipeline(), np.arange(WIDTH) % 3 == 1),
    "a grammar that can only end": lambda: (LogitsPipeline(min_length=99), np.arange(WIDTH) == END),
    "bias, then repetition": lambda: (
        LogitsPipeline([LogitBiasProcessor({5: 30.0}), penalties(repetition_penalty=3)]),
        None,
    ),
}


@pytest.mark.parametrize("name", PIPELINES)
def test_logits_processors_stay_on_the_device_and_spare_other_rows(device, name):
    logits = np.random.default_rng(1).standard_normal((80, WIDTH), np.float32)
    logits[:, :12] += 12

    def sampled(rows, is_processed):
        samplers = [
            sampler_of(n, rows, *(PIPELINES[name]() if is_processed and n % 2 else [None]))
            for n in range(len(rows))
        ]
        assert all(type(sampler.logits) is type(rows) for sampler in samplers)
        return sample_tokens(samplers)

    assert sampled(on(device, logits), True) == sampled(logits, True) != sampled(logits, False)


def test_banning_every_token_is_refused_by_name(device):
    logits_pipeline = LogitsPipeline([LogitBiasProcessor({7: -np.inf})], ban_field="logit_bias")
    rows = on(device, np.zeros((1, WIDTH), np.float32))
    sampler = sampler_of(0, rows, logits_pipeline, np.arange(WIDTH) == 7)
    for _ in range(2):  # The engine samples the row again by itself.
        with pytest.raises(RequestError, match="Every token"):
            sample_tokens([sampler])
