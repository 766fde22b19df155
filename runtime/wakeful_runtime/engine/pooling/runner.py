"""Runs a model that reads whole inputs: an embedder with its pipeline, or a reranker."""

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
from wakeful_runtime.model_store.config import unsupported
from wakeful_runtime.processing.pooling.inputs import PoolingInput
from wakeful_runtime.processing.pooling.pipeline import Floats, PipelineModule, PoolingPipeline

_Step = Callable[[torch.Tensor], torch.Tensor]


class EncoderRunner:
    def __init__(self, model: Any, task: Task, pipeline: PoolingPipeline) -> None:
        parameters = inspect.signature(model.forward).parameters
        if "input_ids" not in parameters or hasattr(model, "get_text_features"):
            raise unsupported(f"A {model.config.model_type} model does not {task} text by itself.")
        self._model, self._task, self._pipeline = model, task, pipeline
        self._has_segments = getattr(model.config, "type_vocab_size", 0) > 1
        self._no_cache = {"use_cache": False} if "use_cache" in parameters else {}
        self._steps = [_step(stage) for stage in pipeline.stages]
        self._pad_id = getattr(model.config, "pad_token_id", None)

    @property
    def can_pad(self) -> bool:
        """A decoder that scores finds each input's last token by the padding after it."""
        return self._task is Task.EMBED or self._pad_id is not None

    @property
    def reserved_positions(self) -> int:
        """RoBERTa and its kin number the first token after their padding."""
        table = getattr(
            getattr(self._model.base_model, "embeddings", None), "position_embeddings", None
        )
        padding = getattr(table, "padding_idx", None)
        return 0 if padding is None else int(padding) + 1

    def __call__(self, batch: list[PoolingInput]) -> Floats:
        with translate_gpu_failure(self._model.device), torch.inference_mode():
            return self._run(batch)

    def _run(self, batch: list[PoolingInput]) -> Floats:
        given = np.zeros((3, len(batch), max(len(each.ids) for each in batch)), np.int64)
        given[0] = self._pad_id or 0
        for row, tokens in enumerate(batch):
            for plane, values in enumerate((tokens.ids, 1, tokens.segments or 0)):
                given[plane, row, : len(tokens.ids)] = values
        ids, mask, segments = torch.from_numpy(given).to(self._model.device)
        extra = self._no_cache | ({"token_type_ids": segments} if self._has_segments else {})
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
        for step in self._steps:
            rows = step(rows)
        result: Floats = rows.numpy()
        return result


def _step(stage: PipelineModule) -> _Step:
    if stage.kind == "Normalize":
        return functional.normalize
    weights = _read_weights(stage)
    if stage.kind == "LayerNorm":
        gains, biases = weights["norm.weight"], weights["norm.bias"]
        return lambda x: functional.layer_norm(x, gains.shape, gains, biases)
    activate = getattr(torch.nn, stage.config["activation"])()

    def dense(x: torch.Tensor) -> torch.Tensor:
        y: torch.Tensor = activate(
            functional.linear(x, weights["linear.weight"], weights.get("linear.bias"))
        )
        if not stage.config.get("use_residual"):
            return y
        return y + (x @ weights["residual.weight"].T if "residual.weight" in weights else x)

    return dense


def _read_weights(stage: PipelineModule) -> dict[str, torch.Tensor]:
    try:
        if (path := stage.folder / "model.safetensors").exists():
            weights = load_file(path)
        else:
            weights = torch.load(stage.folder / "pytorch_model.bin", "cpu", weights_only=True)
    except Exception as error:  # The two libraries' errors have no common base.
        raise damaged(f"those of {stage.folder.name} cannot be read") from error
    return {name: tensor.float() for name, tensor in weights.items()}
