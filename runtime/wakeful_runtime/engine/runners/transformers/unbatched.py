"""Runs what cannot be batched: one sequence at a time, each with transformers' own cache."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from wakeful_runtime.engine.ops.batch import picture_rows
from wakeful_runtime.engine.ops.torch.cuda import free_device_bytes, translate_gpu_failure
from wakeful_runtime.engine.ops.torch.transfer import as_floats
from wakeful_runtime.engine.runner import ModelInfo, ScheduledTokens
from wakeful_runtime.engine.runners.transformers.lora import AdapterHooks
from wakeful_runtime.model_store.config import unsupported

_PROBE_ID = -1


def rope_switch_length(config: Any) -> int | None:
    """The length past which LongRoPE turns to other frequencies, for every position at once."""
    rope = getattr(config, "rope_parameters", None) or {}
    return rope["original_max_position_embeddings"] if rope.get("rope_type") == "longrope" else None


def token_inputs(
    model: Any, tokens: torch.Tensor, spans: Sequence[ScheduledTokens]
) -> dict[str, Any]:
    """The model's argument for the spans' tokens: their embeddings, if some stand for pictures."""
    images = list(picture_rows(spans))
    if not images:
        return {"input_ids": tokens}
    embeddings = model.get_input_embeddings()(tokens)
    for rows, vectors in images:
        embeddings[0, rows] = torch.from_numpy(vectors).to(embeddings)
    return {"inputs_embeds": embeddings}


@dataclass(slots=True)
class _State:
    prompt_length: int
    tokens: list[int] = field(default_factory=list)
    cache: Any = None
    encoded: Any = None


class UnbatchedRunner:
    """For an encoder-decoder, the span that starts at 0 is the encoder's input."""

    def __init__(self, model: Any, info: ModelInfo) -> None:
        self.info = info
        self._model = model
        self._states: dict[int, _State] = {}
        self._rope_switch = rope_switch_length(model.config.get_text_config())
        parameters = inspect.signature(model.forward).parameters
        if "cache" not in parameters:
            raise unsupported(
                f"A {model.config.model_type} model keeps its state outside transformers' cache, "
                "so the built-in engine cannot run it. Use a model of another family."
            )
        self._can_skip_logits = "logits_to_keep" in parameters
        self._hooks = AdapterHooks(model)
        self._final_states: list[NDArray[np.float32]] = []

    def free_device_bytes(self) -> int | None:
        return free_device_bytes(self._model.device)

    def add_adapter(self, name: str, folder: Path) -> None:
        def probe() -> None:
            self.forward(
                [ScheduledTokens(_PROBE_ID, [0, 1, 2], start=0, block_tables=[], num_logits=1)]
            )
            self.release(_PROBE_ID)

        self.info = self._hooks.add(name, folder, self.info, probe)

    def allocate(self, block_count: int) -> None:
        """Each sequence's cache grows as it goes."""

    @torch.inference_mode()
    def forward(self, spans: Sequence[ScheduledTokens]) -> NDArray[np.float32]:
        logits, self._final_states = [], []
        for span in spans:
            self._hooks.begin([span], self.info)
            with translate_gpu_failure(self._model.device):
                output = self._advance(span)
            rows = output.logits[0]
            logits.append(as_floats(rows[len(rows) - span.num_logits :]))
            if span.num_hidden_states:
                rows = self._last_hidden_state(output)
                self._final_states.append(as_floats(rows[-span.num_hidden_states :]))
        return logits[0] if len(logits) == 1 else np.concatenate(logits)

    def hidden_states(self) -> NDArray[np.float32]:
        return np.concatenate(self._final_states or [np.zeros((0, 0), np.float32)])

    def release(self, sequence_id: int) -> None:
        self._states.pop(sequence_id, None)

    def _advance(self, span: ScheduledTokens) -> Any:
        """The model's output, whose last rows are the span's."""
        span.check()
        if span.start == 0:
            self._states[span.sequence_id] = _State(prompt_length=len(span.token_ids))
        state = self._states.get(span.sequence_id)
        if state is None or span.start > len(state.tokens):
            raise ValueError(f"sequence {span.sequence_id} cannot skip tokens")
        # transformers' caches cannot all go back, and a step that fails leaves one half written.
        cache, state.cache = state.cache, None
        end = span.start + len(span.token_ids)
        if span.start < len(state.tokens) or span.start <= (self._rope_switch or -1) < end:
            cache = None
        # Given several tokens, Mamba's layers start afresh.
        if len(span.token_ids) > 1 and any(getattr(cache, "is_linear", ())):
            cache = None
        state.tokens[span.start :] = span.token_ids

        if self.info.is_encoder_decoder:
            output = self._translate(span, state, cache)
        else:
            fresh = replace(span, token_ids=state.tokens, start=0) if cache is None else span
            output = self._decode(fresh, cache)
        state.cache = output.cache
        return output

    def _decode(self, span: ScheduledTokens, cache: Any) -> Any:
        # To transformers, 0 is every row, and a numpy integer is the index of one.
        kept = {"logits_to_keep": max(int(span.num_logits), 1)} if self._can_skip_logits else {}
        return self._model(
            **token_inputs(self._model, self._tensor(span.token_ids), [span]),
            **kept,
            output_hidden_states=span.num_hidden_states > 0,
            cache=cache,
            use_cache=True,
        )

    def _translate(self, span: ScheduledTokens, state: _State, cache: Any) -> Any:
        if span.num_logits > 1 or (span.num_hidden_states and span.start):
            raise ValueError(f"sequence {span.sequence_id} asks for rows that the encoder has not")
        fresh = span.token_ids
        if cache is None:
            prompt = self._tensor(state.tokens[: state.prompt_length])
            state.encoded = self._model.get_encoder()(input_ids=prompt)
            fresh = [self._decoder_start(), *state.tokens[state.prompt_length :]]
        inputs = {"encoder_outputs": state.encoded, "decoder_input_ids": self._tensor(fresh)}
        return self._model(**inputs, cache=cache, use_cache=True)

    def _last_hidden_state(self, output: Any) -> Any:
        if self.info.is_encoder_decoder:
            return output.encoder_last_hidden_state[0]
        return output.hidden_states[-1][0]

    def _decoder_start(self) -> int:
        generation = self._model.generation_config
        start = generation.decoder_start_token_id
        return int(generation.bos_token_id if start is None else start)

    def _tensor(self, tokens: Sequence[int]) -> Any:
        return torch.tensor([tokens], device=self._model.device)
