"""A runner with no model, for the faults and the volume that a real one cannot give."""

import zlib
from array import array
from collections import defaultdict
from dataclasses import replace

import numpy as np

from wakeful_api.contract.generation import FinishReason, Token
from wakeful_api.contract.sampling import SamplingParams
from wakeful_runtime.engine.core import EngineCore
from wakeful_runtime.engine.runner import ModelInfo
from wakeful_runtime.engine.sample.sampler import SamplingMetadata, sample
from wakeful_runtime.engine.scheduler import Chunking
from wakeful_runtime.engine.sequence import Sequence
from wakeful_runtime.processing.output.processor import OutputDelta

VOCAB_SIZE = 12
BLOCK_SIZE = 4
GREEDY = SamplingParams(temperature=0)


def checksum_logits(context):
    """Any wrong token anywhere in the context changes them all."""
    rng = np.random.default_rng(zlib.crc32(array("I", context).tobytes()))
    return rng.standard_normal(VOCAB_SIZE, np.float32)


class FakeRunner:
    """Keeps tokens where a model keeps keys and values, and reads its context back from there."""

    def __init__(self, logits=checksum_logits, *, is_batched=True, **info):
        self.logits = logits
        self.info = ModelInfo(
            vocab_size=VOCAB_SIZE,
            context_length=100_000,
            is_batched=is_batched,
            is_encoder_decoder=False,
            block_size=BLOCK_SIZE,
            block_bytes=1,
            dtype="float32",
            quantization=None,
            original_weight_bytes=0,
            weight_bytes=0,
        )
        self.info = replace(self.info, **info)
        self.steps = []
        self.known = {}
        self._memory = {}

    def forward(self, spans):
        self.steps.append({span.sequence_id: len(span.token_ids) for span in spans})
        contexts = [self._write(span) for span in spans]
        self.spans = spans
        self._states = self._rows(contexts, [span.num_hidden_states for span in spans])
        return self._rows(contexts, [span.num_logits for span in spans])

    def hidden_states(self):
        """A position's state is its logits."""
        return self._states

    def release(self, sequence_id):
        self.known.pop(sequence_id, None)

    def _rows(self, contexts, counts):
        rows = [
            self.logits(context[: len(context) - back])
            for context, count in zip(contexts, counts, strict=True)
            for back in reversed(range(count))
        ]
        return np.array(rows, np.float32).reshape(len(rows), self.info.vocab_size)

    def _write(self, span):
        known = self.known.setdefault(span.sequence_id, [])
        if not self.info.is_batched:
            assert span.start == len(known)
            assert span.start == 0 or len(span.token_ids) == 1 or not self.info.is_encoder_decoder
            known += span.token_ids
            return known
        end = span.start + len(span.token_ids)
        slots = [(span.block_tables[0][at // BLOCK_SIZE], at % BLOCK_SIZE) for at in range(end)]
        self._memory.update(zip(slots[span.start :], span.token_ids, strict=True))
        return [self._memory[slot] for slot in slots]


class Wordless:
    """An answer that ends only at its limit."""

    eos_ids = frozenset()
    is_constrained = False
    reasoning_tokens = 0

    def allowed(self):
        return None

    def push(self, token, *, is_at_limit):
        return OutputDelta(reason=FinishReason.LENGTH if is_at_limit else None)


def make_engine(runner, *, blocks=1000, running=64, chunking=(32, 8), **options):
    return EngineCore(
        runner, block_count=blocks, max_running=running, chunking=Chunking(*chunking), **options
    )


def make_sequence(id_, prompt, new_tokens, sampling=GREEDY, **fields):
    return Sequence(id_, list(prompt), len(prompt) + new_tokens, sampling, seed=id_, **fields)


def expected_tokens(sequence, logits=checksum_logits):
    """What the sequence yields alone, with no cache at all."""
    tokens = sequence.token_ids[: sequence.num_prompt_tokens]
    while len(tokens) < sequence.max_length:
        tokens += sample(
            logits(tokens)[None], [SamplingMetadata(sequence.sampling, sequence.seed, len(tokens))]
        )
    return tokens[sequence.num_prompt_tokens :]


def run(engine, *sequences):
    """Steps until all is done. Returns the token ids and the last event, by sequence id."""
    for sequence in sequences:
        engine.add(sequence, Wordless())
    tokens, ends = defaultdict(list), {}
    while engine.has_work:
        for id_, event in engine.step():
            if isinstance(event, Token):
                tokens[id_].append(event.id)
            else:
                ends[id_] = event
    return tokens, ends
