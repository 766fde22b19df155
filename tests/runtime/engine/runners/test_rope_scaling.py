"""`ropeScaling` gives what transformers gives for a config.json that says the same."""

import numpy as np
import pytest

from tests.runtime.engine.checkpoints import load
from tests.runtime.engine.reference import LLAMA3, TEXTS, check_batched, reference, rope
from wakeful_api.contract.errors import FatalError
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_runtime.engine.runner import ScheduledTokens
from wakeful_runtime.engine.runners.cpu import CpuModelRunner
from wakeful_runtime.engine.runners.load import check_runnable
from wakeful_runtime.engine.runners.transformers.batched import TransformersRunner

SHORT = {"max_position_embeddings": 100}


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["linear", "yarn"])
@pytest.mark.parametrize(
    ("family", "path"), [("llama", CpuModelRunner), ("gemma2", TransformersRunner)]
)
def test_a_fixed_scaling(tiny, family, path, kind):
    original = {"original_max_position_embeddings": 100} if kind == "yarn" else {}
    written = tiny(family, max_position_embeddings=350, **rope(kind, factor=3.5, **original))
    runner = load(
        tiny(family, **SHORT, **rope("default")), rope_scaling={"type": kind, "factor": 3.5}
    )
    assert (type(runner), runner.info.context_length) == (path, 350)
    check_batched(runner, reference(written))


def test_dynamic_scaling_follows_each_sequences_own_length(tiny):
    folder = tiny("llama", **SHORT, **rope("default"))
    runner = load(folder, rope_scaling={"type": "dynamic", "factor": 3})
    assert (runner.info.is_batched, runner.info.context_length) == (False, 300)
    prompts = [TEXTS[0][:length] for length in (290, 150, 100, 20)]
    written = tiny("llama", **SHORT, **rope("dynamic", factor=3.0))
    np.testing.assert_allclose(
        runner.forward([ScheduledTokens(n, prompt, 0, [], 1) for n, prompt in enumerate(prompts)]),
        [reference(written)(prompt)[-1] for prompt in prompts],
        atol=2e-4,
    )


REFUSED = {
    "learned positions": ("gpt2", {}, {}, "no rotary positions"),
    "ALiBi": ("falcon", {"alibi": True}, {}, "no rotary positions"),
    "a scaling of its own": ("llama", rope("llama3", **LLAMA3), {}, r"of its own \(llama3\)"),
    "more than it grew to": ("llama", {}, {"max_context": 1025}, "has 1024 positions"),
}


@pytest.mark.parametrize(
    ("family", "fields", "more", "message"), REFUSED.values(), ids=list(REFUSED)
)
def test_what_cannot_be_scaled_is_refused(tiny, family, fields, more, message):
    with pytest.raises(FatalError, match=f"InvalidSpec: .*{message}"):
        load(tiny(family, **fields), rope_scaling={"type": "yarn", "factor": 2}, **more)


def test_a_family_without_rope_is_known_from_its_config_alone():
    settings = RuntimeSettings(model="m", rope_scaling={"type": "yarn", "factor": 2})
    check_runnable({"model_type": "gpt_neox", "max_position_embeddings": 512}, settings)
    with pytest.raises(FatalError, match="bert model has no rotary positions"):
        check_runnable({"model_type": "bert", "max_position_embeddings": 512}, settings)
