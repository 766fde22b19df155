from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from tests.runtime.engine.checkpoints import allocate, schedule
from tests.runtime.engine.models.engines import PartlyWrongProposer, Served, allocated
from tests.runtime.engine.models.harness import (
    LONG_PROMPT,
    NEW_TOKENS,
    PROMPTS,
    Checkpoint,
    FamilyTests,
    LogitsTests,
    Ranks,
    load_native,
    median_error,
)
from tests.runtime.engine.models.hybrids import QWEN3_5, QWEN3_5_TEXT, keep_long_memories
from tests.runtime.engine.models.published import WrittenCheckpoint
from tests.tiny_scaled import Compressed, Fp8, write_scaled
from wakeful_runtime.engine.distributed.group import _LOOPBACK_ONLY
from wakeful_runtime.engine.layers.gated_delta_net import GatedDeltaNet
from wakeful_runtime.engine.ops.torch import cuda

# The format's writer, and the layers that it leaves as floats.
PUBLISHED = {
    "FP8, without the gates": (Fp8((32, 32)), ("in_proj_a", "in_proj_b")),
    "W4A16, with the gates but not z": (Compressed("W4A16", group_size=32), ("in_proj_z",)),
}


class TestQwen35(FamilyTests):
    """Its last layer is recurrent, so that layer too must see the rows that need no logits."""

    checkpoint = QWEN3_5

    def test_graphs_advance_the_state_once_and_through_draft_tokens(self, written, gpus, fallbacks):
        runner = load_native(written.folder, gpus=gpus)
        runner.profile_run()
        expected = Served(allocated(runner)).complete(PROMPTS[:3], NEW_TOKENS)
        drafted = Served(runner, proposer=PartlyWrongProposer(expected))
        self.check(written.model, expected + drafted.complete(PROMPTS[:3], NEW_TOKENS))
        assert not fallbacks()
        assert {(1, 4), (4, 4)} <= {size.state_shape for size in runner._graphs._graphs}

    def test_a_graph_that_fails_its_self_test_spoils_no_state(
        self, written, simulated, fallbacks, monkeypatch
    ):
        monkeypatch.setattr(cuda, "graph_capturer", lambda _: lambda work: work() or (lambda: None))
        served = Served(allocated(load_native(written.folder)))
        self.check(written.model, served.complete(PROMPTS[1:3], 4))
        assert fallbacks()[-1].startswith("A graph")

    def test_the_hidden_states_of_more_rows_than_one_run(self, written, kernels):
        runner = load_native(written.folder)
        allocate(runner, 20)
        runner.forward([schedule(runner, 0, LONG_PROMPT, 0, range(20), 1, num_hidden_states=60)])
        with torch.inference_mode():
            hidden = written.model.model(torch.tensor([LONG_PROMPT])).last_hidden_state[0, -60:]
        np.testing.assert_allclose(runner.hidden_states(), hidden, atol=self.tolerance)

    def test_an_adapter_in_16_bits(self, written, adapter, gpus):
        runner = load_native(written.folder, gpus=gpus, dtype="float16")
        runner.add_adapter("tuned", adapter[0])
        completions = Served(allocated(runner)).complete(PROMPTS[1:2], 4, ["tuned"])
        assert median_error(adapter[1], completions) < 0.02

    def test_the_gates_are_never_quantized(self, written):
        for layer in load_native(written.folder, quantize="int4")._model.modules(GatedDeltaNet):
            assert {matrix.format for matrix in layer.in_proj_ba.weight} == {"float32"}
            assert all(matrix.format.startswith("int") for matrix in layer.in_proj_qkvz.weight)

    @pytest.mark.parametrize(("writer", "ignored"), PUBLISHED.values(), ids=list(PUBLISHED))
    def test_a_quantized_checkpoint_on_two_ranks(
        self, written, kernels, tmp_path, monkeypatch, writer, ignored
    ):
        def choose(name):
            is_linear = "language_model.layers" in name and "proj" in name
            return writer if is_linear and not any(each in name for each in ignored) else None

        packed, floats = write_scaled(written.folder, tmp_path, writer.config, choose)
        monkeypatch.setenv("GLOO_SOCKET_IFNAME", _LOOPBACK_ONLY["GLOO_SOCKET_IFNAME"])
        with ThreadPoolExecutor(2) as pool:
            ranks = Ranks(pool, packed, tmp_path / "store")
            completions = Served(allocated(ranks)).complete(PROMPTS[1:3], 4)
        assert median_error(WrittenCheckpoint(floats).model, completions) < 0.03


class TestTextOnlyWithAKeyHeadForEachValueHead(LogitsTests):
    checkpoint = Checkpoint(
        "qwen3_5_text",
        QWEN3_5_TEXT | {"linear_num_value_heads": 4, "num_hidden_layers": 2, "layer_types": None},
        edit=keep_long_memories,
        is_resaved=True,
    )

    def test_rope_scaling_keeps_the_other_fields(self, written, tmp_path):
        yarn = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 512}
        scaled = self.checkpoint.having(rope_parameters=QWEN3_5_TEXT["rope_parameters"] | yarn)
        runner = load_native(written.folder, rope_scaling={"type": "yarn", "factor": 4})
        completions = Served(allocated(runner)).complete(PROMPTS[3:], 2)
        self.check(scaled.write(tmp_path).model, completions)
