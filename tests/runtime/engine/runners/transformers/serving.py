"""Loads a checkpoint that must be batched on transformers' layers, and checks what it generates."""

import numpy as np

from tests.runtime.engine.models.harness import expected_logits
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_runtime.engine.runners.load import load_runner


def load_batched(folder, **settings):
    runner = load_runner(folder, RuntimeSettings(model=str(folder), **settings), threads=1)
    assert runner.info.is_batched, runner.info.fallback_reason
    assert runner.info.fallback_reason, "it is native"
    return runner


def check(model, completions, tolerance=5e-4):
    for each in completions:
        expected = expected_logits(model, each)
        np.testing.assert_allclose(each.logits, expected, atol=tolerance, strict=True)
