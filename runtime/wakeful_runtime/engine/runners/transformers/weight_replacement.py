"""Finds the weight matrices of a transformers model, and puts stand-ins in their places."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import nn
from transformers.pytorch_utils import Conv1D

from wakeful_runtime.engine.loader.checkpoint import MappedFiles
from wakeful_runtime.engine.loader.cpu_weights import CpuWeightFactory
from wakeful_runtime.engine.loader.options import LoadOptions
from wakeful_runtime.engine.loader.torch_weights import TorchWeightFactory
from wakeful_runtime.engine.ops.cpu.kernels.packed import Packed
from wakeful_runtime.engine.ops.cpu.kernels.pool import Pool
from wakeful_runtime.engine.ops.torch.transfer import as_array
from wakeful_runtime.engine.runners.transformers.kernel_weight import (
    KernelMultiplier,
    KernelWeight,
    Multiplier,
    Workshop,
)
from wakeful_runtime.engine.runners.transformers.placeholders import Hollows


class _KernelWeights:
    """As `TorchWeightFactory`, for our own kernels, around which torch computes in float32."""

    def __init__(self, maker: CpuWeightFactory, pool: Pool) -> None:
        self._maker = maker
        self._shop = Workshop(pool)

    def matrix(self, stored: torch.Tensor | Packed, vocabulary_share: float | None) -> Multiplier:
        array = stored if isinstance(stored, Packed) else as_array(stored)
        return KernelMultiplier(self._maker.matrix(array, vocabulary_share), self._shop)


class Substitution:
    def __init__(self, folder: Path, options: LoadOptions, place: Pool | torch.device) -> None:
        """On a device, the options must name a dtype."""
        self._files = MappedFiles(folder)
        self._weights: _KernelWeights | TorchWeightFactory
        self.maker: CpuWeightFactory | TorchWeightFactory
        # A repository's own code may order the layers anew at each start.
        source = (
            None if options.trusts_code else (folder, f"transformers {transformers.__version__}")
        )
        if isinstance(place, Pool):
            self.maker = CpuWeightFactory(place, options, self._files.release, source)
            self._weights = _KernelWeights(self.maker, place)
        else:
            self._weights = self.maker = TorchWeightFactory(
                options, str(options.dtype), place, source
            )
        self.hollows = Hollows()
        self._early: dict[tuple[nn.Module, str], KernelWeight] = {}

    @contextmanager
    def while_loading(self) -> Iterator[None]:
        """Takes each stack of experts as it arrives, and keeps the files out of memory.

        Stacks are copies, and would add up to nearly the whole model before the first was
        quantized. Other weights arrive mapped, but loading touches each, and in a file that was
        just downloaded a touch maps up to 2 MiB.
        """
        # Otherwise transformers' threads touch every tensor before the first one arrives here.
        os.environ.setdefault("HF_DEACTIVATE_ASYNC_LOAD", "1")

        def take(module: nn.Module, name: str, parameter: nn.Parameter) -> Any:
            if parameter.is_meta:
                return None
            self._files.find()
            if not _is_stack(module, parameter):
                packed = None if _is_matrix(module, parameter) else self.hollows.find(parameter)
                self._files.release_all()
                # A layer of a family's own, such as a router, is left to torch.
                return _like(parameter, torch.from_numpy(packed.dense())) if packed else None
            self._early[module, name] = self._stand_in(module, parameter, None)
            self._files.release_all()
            _trim_heap()
            return _like(parameter, parameter.new_zeros(()).expand(parameter.shape))

        with nn.modules.module.register_module_parameter_registration_hook(take):
            yield

    def finish(self, model: Any) -> int:
        """Gives the bytes of the matrices. All else goes where they are computed with."""
        self._files.find()
        ends = (model.get_input_embeddings(), model.get_output_embeddings())
        vocabulary = {id(end.weight): end.weight.numel() for end in ends if end is not None}
        share = sum(vocabulary.values()) / model.num_parameters()
        # Tied weights are one parameter with several owners.
        owners: dict[int, list[tuple[nn.Module, str]]] = {}
        for module in model.modules():
            for name, parameter in module.named_parameters(recurse=False):
                if _is_matrix(module, parameter) or id(parameter) in vocabulary:
                    owners.setdefault(id(parameter), []).append((module, name))
        for key, places in owners.items():
            module, name = places[0]
            stand_in = self._early.get(places[0])
            if stand_in is None:
                weights = getattr(module, name)
                stand_in = self._stand_in(module, weights, share if key in vocabulary else None)
            for module, name in places:
                delattr(module, name)
                setattr(module, name, stand_in)
        # transformers asks a parameter for the model's device, and OLMo has only matrices.
        if not list(model.parameters()):
            model.placed = nn.Parameter(torch.empty(0), requires_grad=False)
        if isinstance(self.maker, TorchWeightFactory):
            # Buffers keep their types: rotary frequencies need float32.
            for parameter in model.parameters():
                parameter.data = self.maker.place(parameter.data)
            model.to(self.maker.device)
        else:
            # A view of the file, however small, would keep all of it mapped.
            for tensor in (*model.parameters(), *model.buffers()):
                dtype = torch.float32 if tensor.is_floating_point() else tensor.dtype
                tensor.data = tensor.data.to(dtype, copy=True)
                self._files.release_all()
        self.maker.finish()
        _trim_heap()
        return self.maker.bytes_made

    def _stand_in(
        self, module: nn.Module, weights: torch.Tensor, vocabulary_share: float | None
    ) -> KernelWeight:
        is_transposed = isinstance(module, Conv1D) or getattr(module, "is_transposed", False)
        upright = weights.detach().mT if is_transposed else weights.detach()
        multipliers: list[Multiplier] = [
            self._weights.matrix(self.hollows.find(part) or part, vocabulary_share)
            for part in (upright if weights.ndim == 3 else [upright])
        ]
        if isinstance(self.maker, TorchWeightFactory):
            self._files.release_all()
        return KernelWeight(multipliers, is_transposed, weights.ndim == 3)


def _like(parameter: nn.Parameter, data: torch.Tensor) -> nn.Parameter:
    replacement = nn.Parameter(data.to(parameter.dtype))
    vars(replacement).update(vars(parameter))
    return replacement


def _is_matrix(module: nn.Module, parameter: torch.Tensor) -> bool:
    if isinstance(module, nn.Linear | Conv1D):
        return parameter.ndim == 2
    return _is_stack(module, parameter)


def _is_stack(module: nn.Module, parameter: torch.Tensor) -> bool:
    return parameter.ndim == 3 and hasattr(module, "is_transposed")


def _trim_heap() -> None:
    """glibc keeps freed tensors of up to 32 MiB for itself. Other C libraries lack the call."""
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
