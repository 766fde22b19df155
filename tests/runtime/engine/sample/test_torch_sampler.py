"""The device samples the same tokens as the host."""

from itertools import product

import numpy as np
import pytest
import torch

from tests.runtime.engine.fakes import (
    GREEDY,
    Client,
    FakeRunner,
    Wordless,
    make_engine,
    make_sequence,
)
from wakeful_api.contract.sampling import SamplingParams
from wakeful_runtime.engine.sample.device_logits import (
    DeviceLogits,
    SamplingBatch,
    pack_sampling,
    sample_unprocessed,
)
from wakeful_runtime.engine.sample.logits_processors import (
    BadTokenSequencesProcessor,
    LogitBiasProcessor,
    PenaltiesProcessor,
)
from wakeful_runtime.engine.sample.logprobs import compute_logprobs
from wakeful_runtime.engine.sample.pipeline import LogitsPipeline
from wakeful_runtime.engine.sample.sampler import NO_TOKEN, SamplingMetadata, sample
from wakeful_runtime.engine.sample.torch_sampler import TorchLogits

WIDTH, END = 1003, 2


def on(device, logits):
    return DeviceLogits(TorchLogits(torch.from_numpy(logits).to(device)), [*range(len(logits))])


def test_every_mix_of_filters_in_one_batch(device):
    random = np.random.default_rng(0)
    kinds = product((0, 0.6, 1.4, 1e9), (0, 1, 7, 5000), (1, 0.9, 0.2, 0), (0, 0.1))
    names = ("temperature", "top_k", "top_p", "min_p")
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


def sampled(logits, pipelines):
    """Runs a step in which the n-th sequence gets the n-th row. Returns its token or its error."""

    class Runner(FakeRunner):
        def forward(self, batch):
            rows = [each.sequence_id for each in batch]
            return DeviceLogits(logits.source, rows) if on_device else logits[rows]

    on_device = isinstance(logits, DeviceLogits)
    client = Client(make_engine(Runner(vocab_size=WIDTH), running=99, chunks=(9999, 9999)))
    for seed, (pipeline, allowed) in enumerate(pipelines):
        prompt = np.random.default_rng(seed).integers(0, 12, 30).tolist()
        answer = Wordless()
        answer.eos_ids, answer.allowed = {WIDTH + 5, END}, lambda allowed=allowed: allowed
        sampling = SamplingParams(top_k=6)
        client.add(make_sequence(seed, prompt, 1, sampling, logits_pipeline=pipeline), answer)
    client.step()
    return [client.token_ids()[n] or client.ends[n].problem for n in range(len(pipelines))]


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
def test_logits_processors_stay_on_the_device_and_spare_other_rows(device, name, monkeypatch):
    logits = np.random.default_rng(1).standard_normal((80, WIDTH), np.float32)
    logits[:, :12] += 12
    plain = [(None, None)] * len(logits)

    def mixed():
        return [PIPELINES[name]() if n % 2 else each for n, each in enumerate(plain)]

    if name != "a grammar that can only end":
        monkeypatch.delattr(TorchLogits, "fetch")
    assert sampled(on(device, logits), mixed()) == sampled(logits, mixed())
    assert sampled(logits, mixed()) != sampled(logits, plain)


def test_banning_every_token_is_refused_by_name(device):
    pipeline = LogitsPipeline([LogitBiasProcessor({7: -np.inf})], ban_field="logit_bias")
    rows = on(device, np.zeros((1, WIDTH), np.float32))
    [problem] = sampled(rows, [(pipeline, np.arange(WIDTH) == 7)])
    assert (problem.field, problem.message[:11]) == ("logit_bias", "Every token")


def test_logprobs_are_the_hosts_with_ties_in_the_same_order(device):
    logits = np.random.default_rng(2).standard_normal((4, WIDTH), np.float32)
    logits[:, [900, 3, 500]], logits[:, 8], logits[3, 0] = 9, -np.inf, np.nan
    batch = SamplingBatch([1, 0], [5, 5], [pack_sampling(GREEDY, 0)] * 2, logprob_indices=[1])
    batch.prompt_rows, batch.prompt_token_ids, batch.num_logprobs = [2, 3], [8, 1], 5
    output = on(device, logits).source.sample(batch).result()
    assert output.token_ids == [3, 3]
    for index, (row, token) in enumerate([(0, 3), (2, 8)]):
        expected = compute_logprobs(logits[row], token, 5)
        assert output.logprob_ids[index].tolist() == expected.ids.tolist()
        np.testing.assert_allclose(output.logprobs[index], expected.logprobs, atol=1e-5)
    assert np.isnan(output.logprobs[2, 0])
