"""Triton's kernels under the families that have no `FamilyTests`, which cover the others."""

import pytest

from tests.runtime.engine.checkpoints import load
from tests.runtime.engine.models.harness import (
    TINY,
    Checkpoint,
    check_tritons_kernels,
    complete_in_the_interpreter,
    median_error,
)
from tests.runtime.engine.runners.transformers.families import FAMILIES, RELATIVES

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("simulated")]

NATIVE = {
    "gemma3_text": {"head_dim": 32, "sliding_window": 9, "sliding_window_pattern": 2},
    "mistral": {"sliding_window": 9},
    "qwen3": {"head_dim": 16},
    "smollm3": {"no_rope_layers": [1, 0]},
}
ON_TRANSFORMERS_LAYERS = {
    "a latent": RELATIVES["DeepSeek V2"],
    "chunks": Checkpoint(
        "llama4_text",
        FAMILIES["Llama4"].fields["text_config"] | {"moe_layers": [], "attention_chunk_size": 7},
    ),
}


@pytest.mark.parametrize("family", NATIVE)
def test_a_native_family(tmp_path, family):
    check_tritons_kernels(Checkpoint(family, TINY | NATIVE[family]).write(tmp_path))


@pytest.mark.parametrize("name", ON_TRANSFORMERS_LAYERS)
def test_on_transformers_layers(tmp_path, name):
    written = ON_TRANSFORMERS_LAYERS[name].write(tmp_path)
    _, completions, modules = complete_in_the_interpreter(lambda: load(written.folder))
    assert median_error(written.model, completions) < 1e-4
    assert modules >= {"paged_attention", "kv_cache"}
