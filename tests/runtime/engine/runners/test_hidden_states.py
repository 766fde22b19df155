"""Hidden states, and the logits of many positions of a prompt, on every path."""

import numpy as np
import pytest
import torch
import transformers

from tests.runtime.engine.checkpoints import load, schedule
from tests.tiny_models import VOCAB_SIZE
from wakeful_runtime.engine.runner import ScheduledTokens

LONG, SHORT = np.random.default_rng(0).integers(3, VOCAB_SIZE, (2, 290)).tolist()


@pytest.mark.parametrize(
    "family", ["qwen2", "gpt2", "bloom", pytest.param("mamba", marks=pytest.mark.slow)]
)
@torch.inference_mode()
def test_states_and_logits_of_prompts_in_chunks(tiny, family):
    runner = load(tiny(family))
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny(family))
    texts, tables = [LONG, SHORT[:12]], [range(19), [20]]
    states = [model.base_model(torch.tensor([text])).last_hidden_state[0] for text in texts]
    logits = [model(torch.tensor([text])).logits[0] for text in texts]
    # Each span is (text, start, end, logit rows, state rows).
    for step in [
        [(1, 0, 6, 6, 0), (0, 0, 280, 30, 270)],
        [(0, 280, 285, 0, 5), (1, 6, 9, 0, 1)],
        [(0, 285, 290, 4, 0), (1, 9, 12, 3, 0)],
    ]:
        spans = [
            schedule(runner, n, texts[n][i:j], i, tables[n], rows, num_hidden_states=state_rows)
            for n, i, j, rows, state_rows in step
        ]
        expected = torch.cat([logits[n][j - rows : j] for n, _, j, rows, _ in step])
        np.testing.assert_allclose(runner.forward(spans), expected, atol=5e-4, strict=True)
        expected = torch.cat([states[n][j - rows : j] for n, _, j, _, rows in step])
        np.testing.assert_allclose(runner.hidden_states().ravel(), expected.ravel(), atol=5e-4)


@torch.inference_mode()
def test_an_encoder_decoder_gives_its_encoders_states(tiny):
    runner, prompt = load(tiny("t5")), SHORT[:9]
    encoder = transformers.AutoModelForSeq2SeqLM.from_pretrained(tiny("t5")).get_encoder()
    assert runner.forward([ScheduledTokens(0, prompt, 0, [], 0, num_hidden_states=9)]).shape == (
        0,
        VOCAB_SIZE,
    )
    expected = encoder(torch.tensor([prompt])).last_hidden_state[0]
    np.testing.assert_allclose(runner.hidden_states(), expected, atol=2e-4)
    with pytest.raises(ValueError, match="rows"):
        runner.forward([ScheduledTokens(1, prompt, 0, [], 9)])
