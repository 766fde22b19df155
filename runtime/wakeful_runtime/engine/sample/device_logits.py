"""Logits that stay on the device that computed them. Only the sampled tokens are copied back."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from wakeful_runtime.engine.sample.filters import Floats
from wakeful_runtime.engine.sample.sampler import SamplingMetadata, sample

if TYPE_CHECKING:
    from wakeful_runtime.engine.sample.torch_sampler import TorchLogits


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


def sample_unprocessed(logits: Logits, metadata: list[SamplingMetadata], width: int) -> list[int]:
    if isinstance(logits, DeviceLogits):
        return logits.source.sample(logits.rows, metadata, width=width)
    return sample(logits[:, :width], metadata)
