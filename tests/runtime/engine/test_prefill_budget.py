"""Time is simulated: a step reads the weights and computes its tokens, whichever takes longer."""

import pytest

from tests.runtime.engine.fakes import FakeRunner, Wordless, make_sequence, run
from wakeful_runtime.engine.batch_limits import BatchLimits
from wakeful_runtime.engine.core import EngineCore
from wakeful_runtime.tuning import Tuning


def largest_mixed_step(streams, *, read_s, token_s, on_gpu=False):
    """In tokens, when a long prompt arrives among streams that are decoding."""
    runner = FakeRunner()

    def clock():
        return sum(max(read_s, token_s * sum(step.values())) for step in runner.steps)

    limits = BatchLimits.of(Tuning(capacity=99), on_gpu=on_gpu)
    engine = EngineCore(runner, limits, block_count=1000, clock=clock)
    for id_ in range(streams):
        engine.add(make_sequence(id_, [1], 12), Wordless())
    engine.step()
    run(engine, make_sequence(streams, [2] * 1200, 1))
    return max(sum(step.values()) for step in runner.steps if len(step) > streams)


# Streams, the seconds to read the weights and to compute a token, and the tokens in a step.
STEPS = {
    "a small model on a few cores": (16, 1 / 32, 1 / 256, 32),
    "a model 16 times as large": (16, 1 / 2, 1 / 16, 32),
    "one stream leaves room for a chunk that is efficient": (1, 1 / 32, 1 / 256, 32),
    "a large batch still lets a prompt in": (64, 1 / 32, 1 / 256, 96),
    "many cores compute more while they read the weights": (16, 1 / 32, 1 / 1024, 48),
    "very many reach the limit": (16, 1 / 32, 1 / 8192, 16 + 64),
}


@pytest.mark.parametrize(
    ("streams", "read_s", "token_s", "tokens"), STEPS.values(), ids=list(STEPS)
)
def test_a_prompt_slows_the_streams_by_a_bounded_factor(streams, read_s, token_s, tokens):
    assert largest_mixed_step(streams, read_s=read_s, token_s=token_s) == tokens


def test_a_gpu_takes_chunks_of_one_size():
    assert largest_mixed_step(16, read_s=1 / 32, token_s=1 / 256, on_gpu=True) == 16 + 1024
