"""Samples and takes logprobs on a GPU, with the same noise and results as `sampler.py`.

Nothing here waits for the device until the results are read, so the host can prepare the sampling
while the model runs, and launch the next step before it knows the tokens. One kernel samples all
the rows. Where it cannot run, the plain torch code at the end of this module does, by sorting.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from wakeful_api.contract.generation import LEAST_LOGPROB
from wakeful_api.contract.sampling import SamplingParams
from wakeful_runtime.engine.ops import triton
from wakeful_runtime.engine.ops.torch import cuda
from wakeful_runtime.engine.ops.torch.transfer import as_floats, pinned
from wakeful_runtime.engine.sample.device_logits import (
    SAMPLING_ROW,
    DeviceLogits,
    SamplerOutput,
    SamplingBatch,
    pack_sampling,
    sample_unprocessed,
)
from wakeful_runtime.engine.sample.filters import MIN_EXPONENT, Floats
from wakeful_runtime.engine.sample.logits_processors import Ids, LogitsEdits
from wakeful_runtime.engine.sample.sampler import (
    GROUP_SIZE,
    NO_TOKEN,
    SamplingMetadata,
    exponential_noise,
    sample,
)

# Sorting takes about ten times the memory of the rows.
_MAX_SORTED_ROWS = 64
_NO_LOGPROBS = np.empty((0, 1), np.int32), np.empty((0, 1), np.float32)


class PendingSamples:
    """What the device will have sampled. The copy to the host is queued at once."""

    def __init__(self, token_ids: torch.Tensor, logprobs: Sequence[torch.Tensor] = ()) -> None:
        """`logprobs` is empty, or has the ids and the values of `SamplerOutput`."""
        self.token_ids = words = token_ids
        self._logprobs_shape = None
        if logprobs:
            ids, values = logprobs
            self._logprobs_shape = ids.shape
            words = torch.cat([token_ids, ids.view(-1), values.view(torch.int32).view(-1)])
        # A copy that does not block goes to pinned memory.
        self._words = words.to("cpu", non_blocking=True)
        self._is_copied = None
        if words.is_cuda:
            self._is_copied = torch.cuda.current_stream(words.device).record_event()

    def result(self) -> SamplerOutput:
        """Waits for these results, and not for any work that was launched after them."""
        with cuda.translate_gpu_failure(self.token_ids.device):
            words = self._wait()
        if self._logprobs_shape is None:
            return SamplerOutput(words.tolist(), *_NO_LOGPROBS)
        count = len(self.token_ids)
        ids, bits = words[count:].reshape(2, *self._logprobs_shape).astype(np.int32)
        logprobs = np.maximum(bits.view(np.float32), LEAST_LOGPROB)
        _order_ties(ids[:, 1:], logprobs[:, 1:])
        return SamplerOutput(words[:count].tolist(), ids, logprobs)

    def _wait(self) -> NDArray[np.int64]:
        if self._is_copied:
            self._is_copied.synchronize()
        return self._words.numpy()


@dataclass(frozen=True, slots=True, eq=False)
class TorchLogits:
    """All the logits of one step, shaped (num_rows, vocab_size)."""

    tensor: torch.Tensor
    token_table: torch.Tensor | None = None
    """The runner's, at whose end `sample` leaves the tokens for the next step's placeholders."""

    def fetch(self, rows: list[int]) -> Floats:
        with cuda.translate_gpu_failure(self.tensor.device):
            return as_floats(self._copy(rows))

    def sample(self, batch: SamplingBatch, width: int | None = None) -> PendingSamples:
        """Launches what `sampler.sample` would do with the first `width` logits of each row."""
        with cuda.translate_gpu_failure(self.tensor.device):
            logits, table = self.tensor, batch.table()
            if width is not None:
                logits = logits[:, :width]
            if batch.edits:
                # The model's own rows are kept for logprobs.
                logits = self._copy(batch.rows)[:, :width].float().contiguous()
                _apply_edits(logits, batch.edits)
                table[:, 0] = range(len(table))
            token_ids = _sample_rows(
                logits, table, self.token_table if batch.feeds_next_step else None
            )
            if batch.logprob_indices or batch.prompt_rows:
                return PendingSamples(token_ids, self._logprobs(batch, token_ids))
            return PendingSamples(token_ids)

    def _logprobs(self, batch: SamplingBatch, sampled: torch.Tensor) -> list[torch.Tensor]:
        rows = [batch.rows[index] for index in batch.logprob_indices] + batch.prompt_rows
        staged = np.array(rows + batch.logprob_indices + batch.prompt_token_ids, np.int64)
        sizes = [len(rows), len(batch.logprob_indices), len(batch.prompt_rows)]
        index, wanted, given = _send(staged, self.tensor.device).split_with_sizes(sizes)
        logprobs = self.tensor.index_select(0, index).log_softmax(1, torch.float32)
        # `NO_TOKEN` as an index would fault the GPU.
        ids = sampled.index_select(0, wanted).clamp_min_(0)
        ids = (torch.cat([ids, given]) if batch.prompt_rows else ids).unsqueeze(1)
        if count := min(batch.num_logprobs, logprobs.shape[1]):
            ids = torch.cat([ids, logprobs.topk(count).indices], dim=1)
        return [ids, logprobs.gather(1, ids)]

    def _copy(self, rows: list[int]) -> torch.Tensor:
        return self.tensor.index_select(0, _send(np.array(rows, np.int64), self.tensor.device))


def largest_sampling_batch(rows: list[int]) -> SamplingBatch:
    """The use of these rows that takes the most memory."""
    count, sampling = len(rows), pack_sampling(SamplingParams(top_p=0.9), 0)
    edits, indices = {0: LogitsEdits()}, list(range(count))
    return SamplingBatch(rows, [0] * count, [sampling] * count, edits, indices, num_logprobs=1)


def can_sample_on(device: torch.device, vocab_size: int, dtype: torch.dtype) -> bool:
    """It also loads the kernels, for a model's own logits and for edited ones, which are wider."""

    def self_test() -> None:
        values = 4 * np.random.default_rng(0).standard_normal((4, vocab_size), np.float32)
        logits = torch.from_numpy(values).to(dtype)
        kinds: list[dict[str, Any]] = [{"temperature": 0}, {}, {"top_k": 9}, {"top_p": 0.7}]
        metadata = [
            SamplingMetadata(SamplingParams(**kind), seed, 3) for seed, kind in enumerate(kinds)
        ]
        expected = sample(logits.float().numpy(), metadata)
        for each in {dtype, torch.float32}:
            on_device = DeviceLogits(TorchLogits(logits.to(device, each)), [0, 1, 2, 3])
            if sample_unprocessed(on_device, metadata, vocab_size) != expected:
                raise ArithmeticError("it samples other tokens than the host does")

    instead = "logits go to the host"
    return cuda.passes_self_test(device, "Sampling on the device", instead, self_test)


def _send(array: NDArray[Any], device: torch.device) -> torch.Tensor:
    return pinned(array, device).to(device, non_blocking=True)


def _order_ties(ids: NDArray[np.int32], logprobs: Floats) -> None:
    """Puts the lowest of equally likely tokens first, which is the one that is picked greedily."""
    is_tied = (logprobs[:, 1:] == logprobs[:, :-1]).any(axis=1)
    if is_tied.any():
        order = np.lexsort((ids[is_tied], -logprobs[is_tied]))
        ids[is_tied] = np.take_along_axis(ids[is_tied], order, axis=1)


def _apply_edits(logits: torch.Tensor, edits: Mapping[int, LogitsEdits]) -> None:
    """`logits` is (num_rows, width). Each kind of edit is made to all the rows at once."""
    flat, width = logits.view(-1), logits.shape[1]
    edited, device = edits.items(), logits.device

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
        return _send(np.concatenate(indices), device), _send(np.concatenate(amounts), device)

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
        masked, bits = _send(packed, device), _send(bit_values, device)
        logits.masked_fill_((masked[..., None] & bits).flatten(1)[:, :width] == 0, -torch.inf)


def _sample_rows(
    logits: torch.Tensor, table: NDArray[np.int64], slots: torch.Tensor | None
) -> torch.Tensor:
    """Returns a token for each `SAMPLING_ROW` of the table, and copies them to the end of `slots`.

    There a row with no token gets token 0. The next step's result for that row is dropped.
    """
    device = logits.device
    if not len(table):
        return torch.empty(0, dtype=torch.int64, device=device)
    if triton.is_usable("sampling", device, logits.dtype):
        from wakeful_runtime.engine.ops.triton import sampling

        return sampling.sample(logits, _send(table, device), slots)
    parts = np.split(table, range(_MAX_SORTED_ROWS, len(table), _MAX_SORTED_ROWS))
    tokens = torch.cat([_sample_by_sorting(logits, x.view(SAMPLING_ROW)[:, 0]) for x in parts])
    if slots is not None:
        slots[-len(table) :] = tokens.clamp_min(0)
    return tokens


def _sample_by_sorting(logits: torch.Tensor, rows: NDArray[Any]) -> torch.Tensor:
    device, width = logits.device, logits.shape[1]
    logits = logits.index_select(0, _send(rows["row"].copy(), device)).float()
    max_logits, tokens = logits.max(dim=1)
    if rows["inverse_temperature"].any():
        positions, groups = rows["position"].astype(np.uint64), -(-width // GROUP_SIZE)
        noise = _send(exponential_noise(rows["seed"], positions, groups), device)
        top_ks = np.minimum(rows["top_k"], width)
        filters = np.stack([rows["inverse_temperature"], top_ks, rows["top_p"], rows["min_p"]])
        inv_temperature, top_k, top_p, min_p = _send(filters, device)[:, :, None].unbind(0)
        min_top_k, min_top_p = top_ks.min(), rows["top_p"].min()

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
        is_random = inv_temperature[:, 0] > 0
        tokens = torch.where(is_random, _gumbel_max(_grouped(weights), noise), tokens)
    return tokens.masked_fill(~max_logits.isfinite(), NO_TOKEN)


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
