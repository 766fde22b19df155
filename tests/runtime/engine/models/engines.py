"""The real engine over a real runner, with every row of logits kept. This imports no torch."""

from dataclasses import dataclass

import numpy as np

from tests.runtime.engine.fakes import make_engine, make_sequence, run
from wakeful_api.contract.generation import Finished

_ROOMY_TOKENS = 1024
_STATES = 48


def allocated(runner):
    runner.allocate(_blocks_for(runner.info, _ROOMY_TOKENS), _states_for(runner.info))
    return runner


def start_engine(runner, *, cache_tokens=_ROOMY_TOKENS, chunks=(32, 8), **options):
    """The runner may have served another engine, whose data is then still in its memory."""
    blocks = _blocks_for(runner.info, cache_tokens)
    states = _states_for(runner.info)
    return make_engine(runner, blocks=blocks, state_count=states, chunks=chunks, **options)


def _blocks_for(info, tokens):
    # A sequence takes whole blocks, however large they are.
    return tokens // 16 * len(info.cache_groups)


def _states_for(info):
    return _STATES if info.state_bytes else 0


@dataclass(frozen=True)
class Completion:
    tokens: list[int]
    """The prompt and the answer."""
    logits: np.ndarray
    """Those that each token of the answer was sampled from."""
    cached_tokens: int


class Served:
    def __init__(self, runner, **options):
        self._runner = runner
        self.engine = start_engine(self, **options)

    def __getattr__(self, name):
        return getattr(self._runner, name)

    def forward(self, batch):
        logits = self._runner.forward(batch)
        rows = iter(np.array(logits, np.float32))
        for each in batch:
            end = each.start + len(each.token_ids)
            # A position after a rejected draft token is computed again, which replaces its row.
            for position in range(end - each.num_logits, end):
                self._logits[each.sequence_id, position] = next(rows)
        return logits

    def complete(self, prompts, new_tokens, adapters=None):
        """Runs the prompts together. `adapters` has a name or None for each."""
        self._logits = {}
        sequences = [
            make_sequence(id_, prompt, new_tokens, adapter=adapters and adapters[id_])
            for id_, prompt in enumerate(prompts)
        ]
        _, ends = run(self.engine, *sequences)
        assert all(isinstance(end, Finished) for end in ends.values()), ends
        return [self._completion(each, ends[each.id]) for each in sequences]

    def _completion(self, sequence, end):
        positions = range(sequence.num_prompt_tokens - 1, len(sequence.token_ids) - 1)
        logits = np.stack([self._logits[sequence.id, position] for position in positions])
        return Completion(sequence.token_ids, logits, end.cached_tokens)


class PartlyWrongProposer:
    """Proposes three tokens of a known answer, with the first, second, third or none made wrong."""

    def __init__(self, completions):
        self._completions, self._calls = completions, 0

    def propose(self, sequences, budget):
        self._calls += 1
        return [self._draft(sequence) for sequence in sequences]

    def release(self, sequence_id):
        pass

    def _draft(self, sequence):
        upcoming = self._completions[sequence.id].tokens[len(sequence.token_ids) : -1][:3]
        wrong = (self._calls + sequence.id) % 4
        return [abs(token - 1) if n == wrong else token for n, token in enumerate(upcoming)]
