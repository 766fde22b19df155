"""A runner with no model, for the faults and the volume that a real one cannot give."""

import sys
import time
import zlib
from array import array
from collections import defaultdict
from dataclasses import replace

import numpy as np

from wakeful_api.contract.generation import FinishReason, Token
from wakeful_api.contract.sampling import SamplingParams
from wakeful_runtime.engine.batch_limits import BatchLimits
from wakeful_runtime.engine.core import EngineCore
from wakeful_runtime.engine.event_builder import EventBuilder
from wakeful_runtime.engine.kv_cache.spec import KVCacheGroup
from wakeful_runtime.engine.runner import ModelInfo
from wakeful_runtime.engine.runners.inputs import prepare_inputs
from wakeful_runtime.engine.sample.sampler import SamplingMetadata, sample
from wakeful_runtime.engine.sequence import Sequence
from wakeful_runtime.processing.output.processor import OutputDelta

VOCAB_SIZE = 12
BLOCK_SIZE = 4
GREEDY = SamplingParams(temperature=0)


def checksum_logits(context):
    """Any wrong token anywhere in the context changes them all."""
    rng = np.random.default_rng(zlib.crc32(array("I", context).tobytes()))
    return rng.standard_normal(VOCAB_SIZE, np.float32)


def cache_groups(*windows):
    return tuple(KVCacheGroup((layer,), window) for layer, window in enumerate(windows))


class FakeRunner:
    """Keeps in each slot of the KV cache what keys and values depend on: the prefix up to there.

    It reads its context back from the cache, and checks every slot that attention would read. With
    `state_bytes`, its recurrent state is that prefix too, and the context comes from there.
    """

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
        self.contexts = {}
        self.wrong_reads = []
        self.state_slots = {}
        self._slots = {}
        # A prefix is a number, which stands for a shorter prefix and one more token.
        self._prefix_ids, self._prefixes = {}, []

    def forward(self, batch):
        self.batch = batch
        self.steps.append({each.sequence_id: len(each.token_ids) for each in batch})
        if self.info.state_bytes:
            self._check_state_slots(batch)
        if self.info.is_batched:
            # All writes come first, so that two sequences that write to one block are caught.
            prefixes = [self._write(each) for each in batch]
            contexts = list(map(self._read, batch, prefixes))
        else:
            contexts = [self._append(each) for each in batch]
        self.contexts.update(zip(self.steps[-1], contexts, strict=True))
        self._states = self._rows(contexts, [each.num_hidden_states for each in batch])
        return self._rows(contexts, [each.num_logits for each in batch])

    def hidden_states(self):
        """A position's hidden state is its logits."""
        return self._states

    def release(self, sequence_id):
        self.contexts.pop(sequence_id, None)

    def _rows(self, contexts, counts):
        rows = [
            self.logits(context[: len(context) - back])
            for context, count in zip(contexts, counts, strict=True)
            for back in reversed(range(count))
        ]
        return np.array(rows, np.float32).reshape(len(rows), self.info.vocab_size)

    def _append(self, scheduled):
        context = self.contexts.get(scheduled.sequence_id, [])
        assert scheduled.start == len(context)
        assert not (self.info.is_encoder_decoder and context and len(scheduled.token_ids) > 1)
        return context + scheduled.token_ids

    def _write(self, scheduled):
        tables, start = scheduled.block_tables, scheduled.start
        prefix, state_writes = None, dict(scheduled.state_writes)
        if start and self.info.state_bytes:
            prefix = self.state_slots[scheduled.state_read]
        elif start:
            prefix = self._slots[_slot(tables[0], start - 1)][1]
        for position, token in enumerate(scheduled.token_ids, start):
            if (prefix, token) not in self._prefix_ids:
                self._prefix_ids[prefix, token] = len(self._prefixes)
                self._prefixes.append((prefix, token))
            prefix = self._prefix_ids[prefix, token]
            for group, table in enumerate(tables):
                self._slots[_slot(table, position)] = group, prefix
            if position + 1 in state_writes:
                self.state_slots[state_writes[position + 1]] = prefix
        return prefix

    def _check_state_slots(self, batch):
        try:
            prepare_inputs(batch, self.info, num_blocks=10**6, num_states=10**6)
        except ValueError as error:
            self.wrong_reads.append(error)
            raise

    def _read(self, scheduled, prefix):
        prefixes = []
        while prefix is not None:
            prefixes.append(prefix)
            prefix = self._prefixes[prefix][0]
        prefixes.reverse()
        end = scheduled.start + len(scheduled.token_ids)
        groups = zip(self.info.cache_groups, scheduled.block_tables, strict=True)
        for index, (group, table) in enumerate(groups):
            first = max(scheduled.start + 1 - (group.sliding_window or end), 0)
            found = [self._slots.get(_slot(table, position)) for position in range(first, end)]
            if found != [(index, prefix) for prefix in prefixes[first:]]:
                # The engine survives a runner's errors, so a test could miss the exception alone.
                self.wrong_reads.append((scheduled.sequence_id, scheduled.start, index))
                raise AssertionError(f"group {index} does not hold the sequence's tokens")
        return [self._prefixes[prefix][1] for prefix in prefixes]


def _slot(table, position):
    return table[position // BLOCK_SIZE], position % BLOCK_SIZE


class Wordless:
    """An output processor that makes no text, and ends only at the length limit."""

    eos_ids = frozenset()
    is_constrained = False
    reasoning_tokens = 0

    def allowed(self):
        return None

    def push(self, token, *, is_at_limit):
        return OutputDelta(reason=FinishReason.LENGTH if is_at_limit else None)


def make_engine(runner, *, blocks=1000, running=64, chunks=(32, 8), **options):
    return EngineCore(runner, BatchLimits(running, *chunks), block_count=blocks, **options)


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


class Client:
    """Takes the event loop's part: makes events of an engine's outputs, and tells it of stops."""

    def __init__(self, engine, clock=time.perf_counter):
        self.engine, self._clock, self._builders = engine, clock, {}
        self.events = defaultdict(list)
        self.ends = {}
        """Each sequence's last event, in the order in which they ended."""

    def add(self, sequence, output_processor=None):
        self._builders[sequence.id] = EventBuilder(sequence)
        self.engine.add(sequence, output_processor or Wordless())

    def step(self, most=sys.maxsize):
        for _ in range(most):
            if not self.engine.has_work:
                return
            for id_, output in self.engine.step():
                builder = self._builders.get(id_)
                self.events[id_] += builder.push(output, self._clock()) if builder else []
                if builder and builder.has_ended:
                    self.ends[id_] = self.events[id_][-1]
                    self.engine.cancel(id_)

    def token_ids(self):
        return defaultdict(list) | {
            id_: [event.id for event in events if isinstance(event, Token)]
            for id_, events in self.events.items()
        }


def run(engine, *sequences, **options):
    """Steps until all is done. Returns the token ids and the last event, by sequence id."""
    client = Client(engine, **options)
    for sequence in sequences:
        client.add(sequence)
    client.step()
    return client.token_ids(), client.ends
