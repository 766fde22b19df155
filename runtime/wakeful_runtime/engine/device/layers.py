"""A model that transformers defines, as a network for the device's runner."""

from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from wakeful_runtime.engine.ops.batch import Batch
from wakeful_runtime.engine.ops.cpu.kernels.cache import AttentionShape
from wakeful_runtime.engine.ops.torch.attention import Attend
from wakeful_runtime.engine.ops.torch.batch import Step
from wakeful_runtime.engine.runner import ModelInfo, ScheduledTokens
from wakeful_runtime.engine.runners.transformers.batched import run_rows, run_without_attention
from wakeful_runtime.engine.runners.transformers.lora import AdapterHooks


class TransformersNetwork:
    def __init__(self, model: Any, shapes: list[AttentionShape]) -> None:
        self.shapes = shapes
        self.device: torch.device = model.device
        self._model = model
        self._hooks = AdapterHooks(model)
        # Some families read the tokens on the host for this warning, which no graph could replay.
        model.base_model.warn_if_padding_and_no_attention_mask = lambda *_: None

    def add_adapter(self, name: str, folder: Path, info: ModelInfo) -> ModelInfo:
        return self._hooks.add(name, folder, info, lambda: run_without_attention(self._model))

    def begin(self, spans: Sequence[ScheduledTokens], batch: Batch, info: ModelInfo) -> bool:
        self._hooks.begin(spans, info, batch)
        return all(span.adapter is None for span in spans)

    def __call__(
        self, step: Step, attend: Attend, spans: Sequence[ScheduledTokens] = ()
    ) -> tuple[Tensor, Tensor | None]:
        layers = count()

        def attend_next(queries: Tensor, keys: Tensor, values: Tensor, **_: Any) -> Tensor:
            return attend(next(layers), queries.contiguous(), torch.cat([keys, values], dim=1))

        output = run_rows(
            self._model, step.tokens, step.positions, step.logit_rows, attend_next, spans
        )
        states = None if step.state_rows is None else output.hidden_states[-1][0, step.state_rows]
        return output.logits[0], states
