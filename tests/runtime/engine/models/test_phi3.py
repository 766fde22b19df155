import logging

import numpy as np
import pytest

from tests.runtime.engine.models.engines import Served, allocated
from tests.runtime.engine.models.harness import (
    PROMPTS,
    TINY,
    Checkpoint,
    FamilyTests,
    LogitsTests,
    expected_logits,
    load_native,
)
from wakeful_runtime.engine.layers import rotary

# Every sequence of the harness outgrows four tokens, so transformers takes the long factors too.
PHI4_MINI = Checkpoint(
    "phi3",
    TINY
    | {
        "partial_rotary_factor": 0.75,
        "original_max_position_embeddings": 4,
        "rope_scaling": {
            "type": "longrope",
            "short_factor": [1.0, 1.0, 1.1, 1.1, 1.2, 1.3],
            "long_factor": [1.0, 1.5, 2.5, 6.0, 20.0, 45.0],
        },
        "rope_theta": 100.0,
        "sliding_window": 262144,
        "tie_word_embeddings": True,
    },
    tensor_names=[
        "model.layers.0.self_attn.qkv_proj.weight",
        "model.layers.0.mlp.gate_up_proj.weight",
    ],
)


class TestPhi4Mini(FamilyTests):
    checkpoint = PHI4_MINI


class TestPhi3With4kOfContext(LogitsTests):
    checkpoint = Checkpoint(
        "phi3",
        TINY | {"num_key_value_heads": 4, "rope_scaling": None, "sliding_window": 23},
    )


@pytest.mark.slow
def test_the_context_length_chooses_longropes_factors(tmp_path, caplog):
    caplog.set_level(logging.INFO, rotary.logger.name)
    rotary._log_long_factors.cache_clear()
    written = PHI4_MINI.having(original_max_position_embeddings=32).write(tmp_path)

    def error(max_context):
        runner = allocated(load_native(written.folder, max_context=max_context))
        (completion,) = Served(runner).complete([PROMPTS[1]], 4)
        return np.abs(completion.logits - expected_logits(written.model, completion)).max()

    assert error(max_context=32) < 2e-4
    assert "LongRoPE" not in caplog.text
    assert error(max_context=33) > 0.01
    assert "set maxContext to 32 or less" in caplog.text
