"""Logits that stay on the device that computed them, and what the host asks it to take of them.

This module imports no torch, since a CPU's engine uses its types too.
"""

import struct
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wakeful_api.contract.sampling import SamplingParams
from wakeful_runtime.engine.sample.filters import Floats, inverse_temperature
from wakeful_runtime.engine.sample.logits_processors import LogitsEdits
from wakeful_runtime.engine.sample.sampler import SamplingMetadata, is_random, sample

if TYPE_CHECKING:
    from wakeful_runtime.engine.sample.torch_sampler import TorchLogits

SAMPLING_ROW = np.dtype(
    [
        ("row", np.int64),
        ("position", np.int64),
        ("seed", np.uint64),
        ("inverse_temperature", np.float64),
        ("top_k", np.float64),
        ("top_p", np.float64),
        ("min_p", np.float64),
    ]
)
"""How to sample one row of logits. An inverse temperature of 0 takes the likeliest token."""

_NO_TOP_K = 2**31


def pack_sampling(sampling: SamplingParams, seed: int) -> bytes:
    """The fields of `SAMPLING_ROW` from the seed on, which are the same in every step."""
    scale, top_k, top_p, min_p = 0.0, _NO_TOP_K, 1.0, 0.0
    if is_random(sampling):
        scale = inverse_temperature(sampling.temperature)
        if not sampling.mirostat:
            top_k = sampling.top_k if 0 < sampling.top_k < _NO_TOP_K else _NO_TOP_K
            top_p, min_p = sampling.top_p, sampling.min_p
    return struct.pack("=Q4d", seed % 2**64, scale, top_k, top_p, min_p)


@dataclass(slots=True)
class SamplingBatch:
    """Everything that is taken of one step's logits, so that it comes back in one transfer."""

    rows: list[int] = field(default_factory=list)
    """The row of logits for each token to sample. The next two lists are as long."""
    positions: list[int] = field(default_factory=list)
    packed_samplings: list[bytes] = field(default_factory=list)
    edits: dict[int, LogitsEdits] = field(default_factory=dict)
    """By index into `rows`."""
    logprob_indices: list[int] = field(default_factory=list)
    """The indices into `rows` of the tokens that need logprobs."""
    prompt_rows: list[int] = field(default_factory=list)
    """Further rows that need logprobs, each of the given token in `prompt_token_ids`."""
    prompt_token_ids: list[int] = field(default_factory=list)
    num_logprobs: int = 0
    """The most alternatives that any row needs."""
    feeds_next_step: bool = False
    """Whether the runner's next step may have placeholders for these tokens."""

    def table(self) -> NDArray[np.int64]:
        """Returns a `SAMPLING_ROW` for each token to sample, as (num_rows, 7) words."""
        table = np.empty((len(self.rows), SAMPLING_ROW.itemsize // 8), np.int64)
        table[:, 0], table[:, 1] = self.rows, self.positions
        table[:, 2:] = np.frombuffer(b"".join(self.packed_samplings), np.int64).reshape(-1, 5)
        return table


class SamplerOutput(NamedTuple):
    token_ids: list[int]
    logprob_ids: NDArray[np.int32]
    """As in `LogprobsArrays`, with rows for `logprob_indices` and then for `prompt_rows`."""
    logprobs: Floats
    """A row whose logits are not finite starts with a NaN."""


@dataclass(frozen=True, slots=True)
class DeviceLogits:
    """Some rows of a step. `numpy.asarray` brings them to the host."""

    source: "TorchLogits"
    rows: list[int]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: slice) -> "DeviceLogits":
        return DeviceLogits(self.source, self.rows[rows])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Floats:
        return self.source.fetch(self.rows)


Logits = Floats | DeviceLogits


def can_sample_on_device(sampling: SamplingParams) -> bool:
    return sampling.typical_p >= 1


def sample_unprocessed(logits: Logits, metadata: list[SamplingMetadata], width: int) -> list[int]:
    """Samples from the first `width` logits of each row, with no logits processors."""
    if isinstance(logits, DeviceLogits) and all(can_sample_on_device(x.sampling) for x in metadata):
        positions = [each.position for each in metadata]
        samplings = [pack_sampling(each.sampling, each.seed) for each in metadata]
        batch = SamplingBatch(logits.rows, positions, samplings)
        return logits.source.sample(batch, width).result().token_ids
    return sample(np.asarray(logits)[:, :width], metadata)
