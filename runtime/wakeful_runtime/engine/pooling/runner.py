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
        inputs = np.zeros((4, len(batch), max(len(each.ids) for each in batch)), np.int64)
        inputs[0] = self._pad_id or 0
        for row, tokens in enumerate(batch):
            for index, values in enumerate((tokens.ids, 1, tokens.token_type_ids or 0)):
                inputs[index, row, : len(tokens.ids)] = values
            first = 0 if self._pipeline.pools_prompt else tokens.prompt_length
            inputs[3, row, min(first, len(tokens.ids) - 1) : len(tokens.ids)] = 1
        ids, mask, type_ids, is_pooled = torch.from_numpy(inputs).to(self._model.device)
        extra = self._no_cache | ({"token_type_ids": type_ids} if self._has_token_types else {})
        output = self._model(input_ids=ids, attention_mask=mask, return_dict=True, **extra)
        if self._task is Task.RERANK:
            rows = output.logits.float().cpu()
        else:
            pooled = [
                _pool(output.last_hidden_state, is_pooled.bool(), mode)
                for mode in self._pipeline.poolings
            ]
            rows = torch.cat(pooled, dim=1).cpu()
        for layer in self._layers:
            rows = layer(rows)
        result: Floats = rows.numpy()
        return result


def _pool(states: torch.Tensor, is_pooled: torch.Tensor, mode: str) -> torch.Tensor:
    """`[batch, num_tokens, hidden_size]` to `[batch, hidden_size]`, on the states' device."""
    positions = is_pooled * torch.arange(1, states.shape[1] + 1, device=states.device)
    if mode in ("cls", "lasttoken"):
        tokens = (is_pooled.int() if mode == "cls" else positions).argmax(dim=1)
        return states.take_along_dim(tokens[:, None, None], dim=1)[:, 0].float()
    # The states of padding may be NaN, so a weight of 0 would not remove them.
    states = states.float().where(is_pooled[:, :, None], -torch.inf if mode == "max" else 0)
    if mode == "max":
        return states.amax(dim=1)
    if mode == "weightedmean":
        return (states * positions[:, :, None]).sum(dim=1) / positions.sum(dim=1, keepdim=True)
    counts = is_pooled.sum(dim=1, keepdim=True)
    return states.sum(dim=1) / (counts if mode == "mean" else counts.sqrt())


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
