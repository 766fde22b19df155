"""A family's tiny checkpoint, quantized as its published ones are."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tests.runtime.engine.models.published import Checkpoint, WrittenCheckpoint
from tests.tiny_scaled import write_scaled


@dataclass(frozen=True)
class QuantizedCheckpoint:
    """Takes the place of a `Checkpoint` in the families' harness."""

    original: Checkpoint
    config: dict
    writers: dict
    """By a pattern of the tensors' names. The first that is found decides."""

    @property
    def model_type(self):
        return self.original.model_type

    def write(self, folder):
        def choose(name):
            return next(
                (x for pattern, x in self.writers.items() if re.search(pattern, name)), None
            )

        source = self.original.write(folder / "original").folder
        return WrittenQuantized(*write_scaled(source, folder, self.config, choose))


@dataclass(frozen=True)
class WrittenQuantized(WrittenCheckpoint):
    floats: Path

    @cached_property
    def model(self):
        return WrittenCheckpoint(self.floats).model
