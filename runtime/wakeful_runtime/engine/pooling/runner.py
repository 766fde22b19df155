"""Runs an encoder in transformers: an embedding model with its pipeline, or a reranker."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch.nn import functional

from wakeful_api.resource.status import Task
from wakeful_runtime.engine.loader.checkpoint import damaged
from wakeful_runtime.engine.ops.torch.cuda import translate_gpu_failure
from wakeful_runtime.processing.pooling.inputs import PoolingInput
from wakeful_runtime.processing.pooling.pipeline import Floats, PipelineModule, PoolingPipeline
from wakeful_runtime.utils.errors import unsupported_model

_Layer = Callable[[torch.Tensor], torch.Tensor]


class EncoderRunner:
    def __init__(self, model: Any, task: Task, pipeline: PoolingPipeline) -> None:
        parameters = inspect.signature(model.forward).parameters
        if "input_ids" not in parameters or hasattr(model, "get_text_features"):
            kind = model.config.model_type
            raise unsupported_model(f"A {kind} model does not {task} text by itself.")
        self._model, self._task, self._pipeline = model, task, pipeline
        self._has_token_types = getattr(model.config, "type_vocab_size", 0) > 1
        self._no_cache = {"use_cache": False} if "use_cache" in parameters else {}
        self._layers = [_build_layer(module) for module in pipeline.modules]
        self._pad_id = getattr(model.config, "pad_token_id", None)

    @property
    def can_pad(self) -> bool:
        """A decoder used as a reranker needs a pad token to find each input's last token."""
        return self._task is Task.EMBED or self._pad_id is not None

    @property
    def reserved_positions(self) -> int:
        """In RoBERTa and similar models, position ids start after the padding index."""
        embeddings = getattr(self._model.base_model, "embeddings", None)
        padding = getattr(getattr(embeddings, "position_embeddings", None), "padding_idx", None)
        return 0 if padding is None else int(padding) + 1

    def __call__(self, batch: list[PoolingInput]) -> Floats:
        with translate_gpu_failure(self._model.device), torch.inference_mode():
            return self._run(batch)

    def _run(self, batch: list[PoolingInput]) -> Floats:
        """Returns `[batch, dimensions]` embeddings, or `[batch, num_labels]` logits."""
        inputs = np.zeros((3, len(batch), max(len(each.ids) for each in batch)), np.int64)
        inputs[0] = self._pad_id or 0
        for row, tokens in enumerate(batch):
            for index, values in enumerate((tokens.ids, 1, tokens.token_type_ids or 0)):
                inputs[index, row, : len(tokens.ids)] = values
        ids, mask, type_ids = torch.from_numpy(inputs).to(self._model.device)
        extra = self._no_cache | ({"token_type_ids": type_ids} if self._has_token_types else {})
        output = self._model(input_ids=ids, attention_mask=mask, return_dict=True, **extra)
        if self._task is Task.RERANK:
            rows = output.logits.float().cpu()
        else:
            states = output.last_hidden_state.float().numpy(force=True)
            pooled = [
                self._pipeline.pool(each[: len(tokens.ids)], tokens.prompt_length)
                for each, tokens in zip(states, batch, strict=True)
            ]
            rows = torch.from_numpy(np.stack(pooled))
        for layer in self._layers:
            rows = layer(rows)
        result: Floats = rows.numpy()
        return result


def _build_layer(module: PipelineModule) -> _Layer:
    if module.kind == "Normalize":
        return functional.normalize
    weights = _read_weights(module)
    if module.kind == "LayerNorm":
        weight, bias = weights["norm.weight"], weights["norm.bias"]
        return lambda x: functional.layer_norm(x, weight.shape, weight, bias)
    activate = getattr(torch.nn, module.config["activation"])()

    def dense(x: torch.Tensor) -> torch.Tensor:
        y: torch.Tensor = activate(
            functional.linear(x, weights["linear.weight"], weights.get("linear.bias"))
        )
        if not module.config.get("use_residual"):
            return y
        return y + (x @ weights["residual.weight"].T if "residual.weight" in weights else x)

    return dense


def _read_weights(module: PipelineModule) -> dict[str, torch.Tensor]:
    try:
        if (path := module.folder / "model.safetensors").exists():
            weights = load_file(path)
        else:
            weights = torch.load(module.folder / "pytorch_model.bin", "cpu", weights_only=True)
    except Exception as error:  # The two libraries' errors have no common base.
        raise damaged(f"those of {module.folder.name} cannot be read") from error
    return {name: tensor.float() for name, tensor in weights.items()}
