"""Logits that stay on the device that computed them. Only the sampled tokens are copied back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from wakeful_runtime.engine.sample.filters import Floats
from wakeful_runtime.engine.sample.logits_processors import LogitsEdits
from wakeful_runtime.engine.sample.sampler import SamplingMetadata, sample


class LogitsSource(Protocol):
    """All the logits of one step."""

    def fetch(self, rows: list[int]) -> Floats: ...

    def sample(
        self,
        rows: list[int],
        metadata: list[SamplingMetadata],
        edits: Sequence[LogitsEdits | None],
        width: int | None,
    ) -> list[int]:
        """Returns what `sampler.sample` would for the first `width` logits of each row."""
        ...


@dataclass(frozen=True, slots=True)
class DeviceLogits:
    """Some rows of a step. `numpy.asarray` brings them to the host."""

    source: LogitsSource
    rows: list[int]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: slice) -> "DeviceLogits":
        return DeviceLogits(self.source, self.rows[rows])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Floats:
        return self.source.fetch(self.rows)


Logits = Floats | DeviceLogits


def sample_unprocessed(logits: Logits, metadata: list[SamplingMetadata], width: int) -> list[int]:
    if isinstance(logits, DeviceLogits):
        return logits.source.sample(logits.rows, metadata, [None] * len(metadata), width)
    return sample(logits[:, :width], metadata)
