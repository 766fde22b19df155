"""Weight matrices on a torch device. The quantized ones are in `packed_linear`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional


class LinearMethod(ABC):
    """A matrix shaped (out_features, in_features), and the way to multiply by it."""

    def __init__(self, shape: Sequence[int], dtype: torch.dtype, *tensors: Tensor) -> None:
        self.out_features, self.in_features = shape
        self.dtype, self.device = dtype, tensors[0].device
        self.tensors = tensors

    def __call__(self, x: Tensor, bias: Tensor | None = None) -> Tensor:
        rows = x.reshape(-1, self.in_features).to(self.dtype)
        shape = *x.shape[:-1], self.out_features
        if not len(rows):
            return x.new_empty(shape)
        if bias is not None and bias.dtype == x.dtype == self.dtype:
            return self._multiply_with_bias(rows, bias).view(shape)
        out = self._multiply(rows).to(x.dtype)
        return (out if bias is None else out.add_(bias)).view(shape)

    def add_to(self, out: Tensor, x: Tensor, bias: Tensor | None = None) -> None:
        out += self(x, bias)

    @abstractmethod
    def read_rows(self, rows: Tensor) -> Tensor:
        """Returns some rows of the matrix, dequantized. This is also an embedding's lookup."""

    @abstractmethod
    def _multiply(self, x: Tensor) -> Tensor: ...

    def _multiply_with_bias(self, x: Tensor, bias: Tensor) -> Tensor:
        return self._multiply(x).to(x.dtype).add_(bias)


class UnquantizedLinearMethod(LinearMethod):
    def __init__(self, weight: Tensor) -> None:
        super().__init__(weight.shape, weight.dtype, weight)
        self._weight = weight

    def add_to(self, out: Tensor, x: Tensor, bias: Tensor | None = None) -> None:
        out.addmm_(x, self._weight.T)
        if bias is not None:
            out += bias

    def read_rows(self, rows: Tensor) -> Tensor:
        return self._weight.index_select(0, rows)

    def _multiply(self, x: Tensor) -> Tensor:
        return functional.linear(x, self._weight)

    def _multiply_with_bias(self, x: Tensor, bias: Tensor) -> Tensor:
        return functional.linear(x, self._weight, bias)


class ConcatenatedLinearMethod(LinearMethod):
    """Matrices that take the same input, but are in different formats."""

    def __init__(self, parts: Sequence[LinearMethod]) -> None:
        shape = sum(part.out_features for part in parts), parts[0].in_features
        super().__init__(shape, parts[0].dtype, *(x for part in parts for x in part.tensors))
        self._parts = parts

    def read_rows(self, rows: Tensor) -> Tensor:
        weights = torch.zeros(len(rows), self.in_features, dtype=self.dtype, device=self.device)
        for part in self._parts:
            own = rows.clamp(0, part.out_features - 1)
            weights = torch.where((own == rows)[:, None], part.read_rows(own), weights)
            rows = rows - part.out_features
        return weights

    def _multiply(self, x: Tensor) -> Tensor:
        return torch.cat([part(x) for part in self._parts], dim=1)


class Float32LinearMethod(UnquantizedLinearMethod):
    """Its outputs are float32 too, whatever the inputs are."""

    def __call__(self, x: Tensor, bias: Tensor | None = None) -> Tensor:
        return super().__call__(x.float(), bias)
