"""Linear layers that take the same input, joined into one matrix, with their adapters.

All adapters of a layer are stacked along their rank, and each row's mix switches off those that
are not its own. That takes the same kernels whichever rows have which, so a graph can replay it.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from wakeful_runtime.engine.lora.weights import Site, Update
from wakeful_runtime.engine.ops.torch.linear import Linear
from wakeful_runtime.engine.ops.torch.transfer import as_floats


@dataclass(frozen=True, slots=True)
class _Factors:
    down: Tensor
    """Shaped (ranks, inputs)."""
    up: Tensor
    """Shaped (ranks, outputs)."""
    owners: Tensor
    """The adapter of each rank."""

    def add_to(self, out: Tensor, narrow: Tensor, mix: Tensor) -> None:
        out.addmm_(narrow * mix.index_select(1, self.owners), self.up)


class Projection:
    def __init__(self, linear: Linear, columns: dict[str, int], bias: Tensor | None = None) -> None:
        """`columns` has each layer's name and its number of outputs, in order."""
        self.linear, self._bias = linear, bias
        ends = np.cumsum(list(columns.values())).tolist()
        self._parts = {
            x: slice(end - columns[x], end) for x, end in zip(columns, ends, strict=True)
        }
        self._factors: dict[str, _Factors] = {}

    def __call__(self, x: Tensor, mix: Tensor | None) -> Tensor:
        out = self.linear(x, self._bias)
        self._add_adapters(out, x, mix)
        return out

    def add_to(self, out: Tensor, x: Tensor, mix: Tensor | None) -> None:
        self.linear.add_to(out, x)
        if self._bias is not None:
            out += self._bias
        self._add_adapters(out, x, mix)

    def look_up(self, tokens: Tensor, mix: Tensor | None) -> Tensor:
        out = self.linear.take(tokens)
        if mix is not None:
            for factors in self._factors.values():
                factors.add_to(out, factors.down.index_select(1, tokens).T, mix)
        return out

    def sites(self, *, has_rows: bool = False) -> dict[str, Site]:
        rows = self._rows if has_rows else None
        return {
            name: Site(self.linear.depth, part.stop - part.start, rows=rows)
            for name, part in self._parts.items()
        }

    def embedding_site(self) -> dict[str, Site]:
        site = Site(self.linear.columns, self.linear.depth, is_embedding=True, rows=self._rows)
        return dict.fromkeys(self._parts, site)

    def adapt(self, adapter: int, updates: Mapping[str, Update]) -> int:
        """Takes the updates that are for its layers, and gives their bytes."""
        added, device = 0, self.linear.device
        for name in (each for each in self._parts if each in updates):
            down, up = (
                torch.from_numpy(np.ascontiguousarray(each)).to(device, self.linear.dtype)
                for each in (updates[name].down, updates[name].up.T)
            )
            added += down.nbytes + up.nbytes
            owners = torch.full((len(down),), adapter, device=device)
            if old := self._factors.get(name):
                pairs = (old.down, down), (old.up, up), (old.owners, owners)
                down, up, owners = (torch.cat(pair) for pair in pairs)
            self._factors[name] = _Factors(down, up, owners)
        return added

    def _add_adapters(self, out: Tensor, x: Tensor, mix: Tensor | None) -> None:
        if mix is not None:
            for name, factors in self._factors.items():
                factors.add_to(out[:, self._parts[name]], x @ factors.down.T, mix)

    def _rows(self, tokens: NDArray[np.int64]) -> NDArray[np.float32]:
        return as_floats(self.linear.take(torch.from_numpy(tokens).to(self.linear.device)))
