"""Runs a model that cannot be batched: one sequence at a time, with transformers' own cache."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from wakeful_runtime.engine.ops.batch import ImageRows
from wakeful_runtime.engine.ops.torch.cuda import free_device_bytes, translate_gpu_failure
from wakeful_runtime.engine.ops.torch.ops import merge_images
from wakeful_runtime.engine.ops.torch.transfer import as_floats
from wakeful_runtime.engine.runner import AdapterFiles, ModelInfo, ScheduledTokens
from wakeful_runtime.engine.runners.image_inputs import image_rows
from wakeful_runtime.engine.runners.inputs import lora_scales
from wakeful_runtime.engine.runners.transformers.architecture import keeps_its_own_state, takes
from wakeful_runtime.engine.runners.transformers.lora import LoRAHooks

_PROBE_ID = -1


def model_inputs(model: Any, token_ids: torch.Tensor, images: ImageRows) -> dict[str, Any]:
    """Returns the model's argument for these tokens: their ids, or with images their embeddings."""
    if not images:
        return {"input_ids": token_ids}
    return {"inputs_embeds": merge_images(model.get_input_embeddings()(token_ids)[0], images)[None]}


@dataclass(slots=True)
class _SequenceState:
    prompt_length: int
    token_ids: list[int] = field(default_factory=list)
    cache: Any = None
    encoded: Any = None


class UnbatchedRunner:
    """For an encoder-decoder, the tokens that start at position 0 are the encoder's input."""

    def __init__(self, model: Any, info: ModelInfo) -> None:
        self.info = info
        self._model = model
        self._states: dict[int, _SequenceState] = {}
        if not takes(model, "cache"):
            raise keeps_its_own_state(model.config.model_type)
        self._can_skip_logits = takes(model, "logits_to_keep")
        self._lora = LoRAHooks(model)
        self._hidden_states: list[NDArray[np.float32]] = []

    def free_device_bytes(self) -> int | None:
        return free_device_bytes(self._model.device)

    def add_adapter(self, name: str, files: AdapterFiles) -> None:
        def probe() -> None:
            seq = ScheduledTokens(_PROBE_ID, [0, 1, 2], start=0, block_tables=[], num_logits=1)
            self.forward([seq])
            self.release(_PROBE_ID)

        self.info = self._lora.add_adapter(name, files, self.info, probe)

    def remove_adapter(self, name: str) -> None:
        self.info = self._lora.remove_adapter(name, self.info)

    def allocate(self, block_count: int, state_count: int = 0) -> None:
        """Each sequence's cache grows as it goes."""

    @torch.inference_mode()
    def forward(self, scheduled: Sequence[ScheduledTokens]) -> NDArray[np.float32]:
        logits, self._hidden_states = [], []
        for seq in scheduled:
            self._lora.activate(lora_scales([seq], self.info))
            with translate_gpu_failure(self._model.device):
                output = self._advance(seq)
            rows = output.logits[0]
            logits.append(as_floats(rows[len(rows) - seq.num_logits :]))
            if seq.num_hidden_states:
                is_encoded = self.info.is_encoder_decoder
                last = output.encoder_last_hidden_state if is_encoded else output.hidden_states[-1]
                self._hidden_states.append(as_floats(last[0, -seq.num_hidden_states :]))
        return logits[0] if len(logits) == 1 else np.concatenate(logits)

    def hidden_states(self) -> NDArray[np.float32]:
        return np.concatenate(self._hidden_states or [np.zeros((0, 0), np.float32)])

    def release(self, sequence_id: int) -> None:
        self._states.pop(sequence_id, None)

    def _advance(self, seq: ScheduledTokens) -> Any:
        """Returns the model's output, whose last rows are those of the scheduled tokens."""
        seq.check()
        if seq.start == 0:
            self._states[seq.sequence_id] = _SequenceState(prompt_length=len(seq.token_ids))
        state = self._states.get(seq.sequence_id)
        if state is None or seq.start > len(state.token_ids):
            raise ValueError(f"sequence {seq.sequence_id} cannot skip tokens")
        # Not all of transformers' caches can roll back, and a failed step leaves one half written.
        cache, state.cache = state.cache, None
        if seq.start < len(state.token_ids):
            cache = None
        # Mamba's layers ignore their state when they are given several tokens.
        if len(seq.token_ids) > 1 and any(getattr(cache, "is_linear", ())):
            cache = None
        state.token_ids[seq.start :] = seq.token_ids

        if self.info.is_encoder_decoder:
            output = self._encode_and_decode(seq, state, cache)
        else:
            uncached = replace(seq, token_ids=state.token_ids, start=0) if cache is None else seq
            output = self._decode(uncached, cache)
        state.cache = output.cache
        return output

    def _decode(self, seq: ScheduledTokens, cache: Any) -> Any:
        # To transformers, 0 is every row, and a numpy integer is the index of one.
        extra = {"logits_to_keep": max(int(seq.num_logits), 1)} if self._can_skip_logits else {}
        return self._model(
            **model_inputs(self._model, self._tensor(seq.token_ids), image_rows([seq])),
            **extra,
            output_hidden_states=seq.num_hidden_states > 0,
            cache=cache,
            use_cache=True,
        )

    def _encode_and_decode(self, seq: ScheduledTokens, state: _SequenceState, cache: Any) -> Any:
        if seq.num_logits > 1 or (seq.num_hidden_states and seq.start):
            raise ValueError(f"sequence {seq.sequence_id} asks for rows that the encoder lacks")
        uncached = seq.token_ids
        if cache is None:
            prompt = self._tensor(state.token_ids[: state.prompt_length])
            state.encoded = self._model.get_encoder()(input_ids=prompt)
            uncached = [self._decoder_start(), *state.token_ids[state.prompt_length :]]
        inputs = {"encoder_outputs": state.encoded, "decoder_input_ids": self._tensor(uncached)}
        return self._model(**inputs, cache=cache, use_cache=True)

    def _decoder_start(self) -> int:
        generation = self._model.generation_config
        start = generation.decoder_start_token_id
        return int(generation.bos_token_id if start is None else start)

    def _tensor(self, tokens: Sequence[int]) -> Any:
        return torch.tensor([tokens], device=self._model.device)
