"""Gives a runner's steps the inputs that only a request with an image has."""

from dataclasses import replace

import numpy as np
import torch

from tests.runtime.engine.checkpoints import schedule
from tests.runtime.engine.models.engines import allocated
from tests.runtime.engine.models.harness import LONG_PROMPT, load_native
from tests.tiny_models import PAD_ID
from wakeful_runtime.engine.runner import ImageEmbeddings
from wakeful_runtime.engine.runners import inputs


def with_inputs(monkeypatch, fields):
    """`fields` takes a step's `InputBatch`, and returns the fields to replace in it."""

    def prepare_inputs(*arguments):
        batch = inputs.prepare_inputs(*arguments)
        return replace(batch, **fields(batch))

    for runner in ("cpu", "torch"):
        monkeypatch.setattr(
            f"wakeful_runtime.engine.runners.{runner}.prepare_inputs", prepare_inputs
        )


def check_image_span(written, monkeypatch, *, bidirectional, tolerance):
    """An image of 270 tokens, beside a short prompt. `bidirectional` names the layer types."""
    text, span = np.array(LONG_PROMPT), np.arange(10, 280)
    model, window = written.model, written.model.config.get_text_config().sliding_window
    positions = np.arange(len(text))
    last_visible = np.where(np.isin(positions, span), span[-1], positions)
    vectors = np.random.default_rng(0).standard_normal((len(span), 64), np.float32)

    def of_step(batch):
        has_image = batch.seq_indices == 1
        return {"last_visible": np.where(has_image, last_visible[batch.positions], batch.positions)}

    with_inputs(monkeypatch, of_step)
    runner = allocated(load_native(written.folder))
    images = [ImageEmbeddings(b"", span, vectors)]
    scheduled = [
        schedule(runner, 0, LONG_PROMPT[:7], 0, [0], 1),
        schedule(runner, 1, LONG_PROMPT, 0, range(1, 20), 60, images=images),
    ]
    actual = np.array(runner.forward(scheduled))

    def mask(layer_type):
        last = last_visible if layer_type in bidirectional else positions
        first = positions + 1 - (window if layer_type == "sliding_attention" else len(text))
        is_visible = (first[:, None] <= positions) & (positions <= last[:, None])
        return torch.where(torch.tensor(is_visible), 0.0, -torch.inf)[None, None]

    with torch.inference_mode():
        text[span] = PAD_ID
        token_ids = torch.tensor(text)[None]
        given = {"inputs_embeds": model.get_input_embeddings()(token_ids)}
        given["inputs_embeds"][0, span] = torch.tensor(vectors)
        if getattr(model.get_decoder(), "hidden_size_per_layer_input", 0):
            given["per_layer_inputs"] = model.get_decoder().get_per_layer_inputs(token_ids)
        masks = {kind: mask(kind) for kind in ("full_attention", "sliding_attention")}
        expected = model(**given, attention_mask=masks, use_cache=False).logits[0]
    np.testing.assert_allclose(actual, expected[[6, *range(-60, 0)]], atol=tolerance)
