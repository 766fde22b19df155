"""Applies logits edits and samples on a GPU, with the same noise and results as `sampler.py`.

Nothing here waits for the device until the tokens are read, so the host prepares the sampling while
the model is still running.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from wakeful_api.contract.sampling import SamplingParams
from wakeful_runtime.engine.ops.torch import cuda
from wakeful_runtime.engine.ops.torch.transfer import StagingBuffer, as_floats
from wakeful_runtime.engine.sample.filters import MIN_EXPONENT, Floats, inverse_temperature
from wakeful_runtime.engine.sample.logits_processors import Ids, LogitsEdits
from wakeful_runtime.engine.sample.sampler import (
    GROUP_SIZE,
    NO_TOKEN,
    SamplingMetadata,
    exponential_noise,
    is_random,
    sample,
)

# Sorting takes about ten times the memory of the rows.
_MAX_ROWS = 64


@dataclass(frozen=True, slots=True, eq=False)
class TorchLogits:
    """All the logits of one step, shaped (num_rows, vocab_size)."""

    tensor: torch.Tensor

    def fetch(self, rows: list[int]) -> Floats:
        with cuda.translate_gpu_failure(self.tensor.device):
            return as_floats(self._copy(rows))

    @torch.inference_mode()
    def sample(
        self,
        rows: list[int],
        metadata: list[SamplingMetadata],
        edits: Sequence[LogitsEdits | None] = (),
        width: int | None = None,
    ) -> list[int]:
        """Returns what `sampler.sample` would for the first `width` logits of each row."""
        tokens, from_host = [], {}
        with cuda.translate_gpu_failure(self.tensor.device):
            for first in range(0, len(rows), _MAX_ROWS):
                part = slice(first, first + _MAX_ROWS)
                logits = self._copy(rows[part])[:, :width].float().contiguous()
                _apply_edits(logits, edits[part])
                tokens.append(_sample_rows(logits, metadata[part]))
                for row, each in enumerate(metadata[part]):
                    if each.sampling.typical_p < 1:
                        from_host[first + row] = sample([as_floats(logits[row])], [each])[0]
            sampled: list[int] = (tokens[0] if len(tokens) == 1 else torch.cat(tokens)).tolist()
        return [from_host.get(row, token) for row, token in enumerate(sampled)]

    def _copy(self, rows: list[int]) -> torch.Tensor:
        (index,) = StagingBuffer([np.array(rows, np.int64)], self.tensor.device).tensors
        return self.tensor.index_select(0, index)


def can_sample_on(device: torch.device, vocab_size: int) -> bool:
    def self_test() -> None:
        logits = 4 * np.random.default_rng(0).standard_normal((4, vocab_size), np.float32)
        kinds: list[dict[str, Any]] = [{"temperature": 0}, {}, {"top_k": 9}, {"top_p": 0.7}]
        metadata = [
            SamplingMetadata(SamplingParams(**kind), seed, 3) for seed, kind in enumerate(kinds)
        ]
        source = TorchLogits(torch.from_numpy(logits).to(device))
        if source.sample([0, 1, 2, 3], metadata) != sample(logits, metadata):
            raise ArithmeticError("it samples other tokens than the host does")

    instead = "logits go to the host"
    return cuda.passes_self_test(device, "Sampling on the device", instead, self_test)


def _apply_edits(logits: torch.Tensor, edits: Sequence[LogitsEdits | None]) -> None:
    """`logits` is (num_rows, width). Each kind of edit is made to all the rows at once."""
    flat, width = logits.view(-1), logits.shape[1]
    edited = [(row, each) for row, each in enumerate(edits) if each]

    def gather(
        kind: Callable[[LogitsEdits], Sequence[tuple[Ids, Any]]],
    ) -> tuple[torch.Tensor, torch.Tensor] | None:
        """Indices into `flat`, and their amounts. An id beyond its row would fault the GPU."""
        indices: list[NDArray[Any]] = []
        amounts: list[NDArray[Any]] = []
        for row, each in edited:
            for ids, amount in kind(each):
                indices.append(ids[is_inside := ids < width] + row * width)
                amounts.append(np.broadcast_to(np.float32(amount), ids.shape)[is_inside])
        if not sum(map(len, indices)):
            return None
        staged = StagingBuffer([np.concatenate(indices), np.concatenate(amounts)], logits.device)
        return staged.tensors[0], staged.tensors[1]

    if biases := gather(lambda each: each.biases):
        flat.index_add_(0, *biases)
    if repetitions := gather(lambda each: each.repetitions):
        indices, penalties = repetitions
        before = flat[indices]
        flat[indices] = torch.where(before < 0, before * penalties, before / penalties)
    if presences := gather(lambda each: each.presences):
        indices, penalties = presences
        flat[indices] = flat[indices] - penalties
    if frequencies := gather(lambda each: each.frequencies):
        flat.index_add_(0, *frequencies, alpha=-1)
    if bans := gather(lambda each: [(ids, 0) for ids in each.bans]):
        flat.index_fill_(0, bans[0], -torch.inf)
    if masks := {row: each.allowed for row, each in edited if each.allowed is not None}:
        packed = np.full((len(logits), -(-width // 8)), 255, np.uint8)
        packed[list(masks)] = list(masks.values())
        bit_values = np.uint8(1) << np.arange(8, dtype=np.uint8)
        masked, bits = StagingBuffer([packed, bit_values], flat.device).tensors
        logits.masked_fill_((masked[..., None] & bits).flatten(1)[:, :width] == 0, -torch.inf)


def _sample_rows(logits: torch.Tensor, metadata: list[SamplingMetadata]) -> torch.Tensor:
    max_logits, tokens = logits.max(dim=1)
    if any(is_random(each.sampling) for each in metadata):
        width, groups = logits.shape[1], -(-logits.shape[1] // GROUP_SIZE)
        filters = np.array([_filters(each.sampling, width) for each in metadata], np.float64)
        staged = StagingBuffer([exponential_noise(metadata, groups), filters], logits.device)
        noise, settings = staged.tensors
        is_sampled, inv_temperature, top_k, top_p, min_p = settings[:, :, None].unbind(1)
        _, _, min_top_k, min_top_p, _ = filters.min(axis=0)

        def to_weights(part: torch.Tensor) -> torch.Tensor:
            scaled = (part - max_logits[:, None]).mul_(inv_temperature.float())
            return scaled.clamp_min_(MIN_EXPONENT).exp_()

        weights, floor = to_weights(logits), min_p.float()
        if min_top_k < width or min_top_p < 1:
            ranked = logits.sort(dim=1, descending=True).values
            kth_logit = ranked.gather(1, top_k.long() - 1)
            weights *= logits >= kth_logit
            if min_top_p < 1:
                threshold = _nucleus_threshold(to_weights(ranked).mul_(ranked >= kth_logit), top_p)
                floor = torch.where(top_p < 1, torch.maximum(floor, threshold), floor)
        weights *= weights >= floor
        tokens = torch.where(is_sampled[:, 0] > 0, _gumbel_max(_grouped(weights), noise), tokens)
    return tokens.masked_fill(~max_logits.isfinite(), NO_TOKEN)


def _filters(sampling: SamplingParams, width: int) -> tuple[float, float, int, float, float]:
    """Whether the row is sampled at random, the inverse temperature, top-k, top-p and min-p."""
    if not is_random(sampling):
        return 0, 1, width, 1, 0
    if sampling.mirostat:
        return 1, inverse_temperature(sampling.temperature), width, 1, 0
    top_k = sampling.top_k if 0 < sampling.top_k < width else width
    return 1, inverse_temperature(sampling.temperature), top_k, sampling.top_p, sampling.min_p


def _nucleus_threshold(descending: torch.Tensor, top_p: torch.Tensor) -> torch.Tensor:
    """Finds the group and then the member: a running sum along a whole row is slow on a GPU."""
    grouped = _grouped(descending)
    totals = grouped.sum(dim=2).cumsum(dim=1, dtype=torch.float64)
    mass = totals[:, -1:] * top_p
    group = (totals[:, :-1] < mass).sum(dim=1, keepdim=True)
    members = _members(grouped, group)
    before = functional.pad(totals, (1, 0)).gather(1, group)
    running = before + members.cumsum(dim=1, dtype=torch.float64)
    # Rounding may leave the members' sum just short of the group's.
    is_short = (running[:, :-1] < mass) & (members[:, 1:] > 0)
    return members.gather(1, is_short.sum(dim=1, keepdim=True))


def _gumbel_max(grouped: torch.Tensor, noise: torch.Tensor) -> torch.Tensor:
    group = (grouped.sum(dim=2) / noise[:, GROUP_SIZE:]).argmax(dim=1, keepdim=True)
    member = (_members(grouped, group) / noise[:, :GROUP_SIZE]).argmax(dim=1)
    return group[:, 0] * GROUP_SIZE + member


def _grouped(weights: torch.Tensor) -> torch.Tensor:
    missing = -weights.shape[1] % GROUP_SIZE
    padded = functional.pad(weights, (0, missing)) if missing else weights
    return padded.view(len(weights), -1, GROUP_SIZE)


def _members(grouped: torch.Tensor, group: torch.Tensor) -> torch.Tensor:
    return grouped.gather(1, group[..., None].expand(-1, 1, GROUP_SIZE))[:, 0]
