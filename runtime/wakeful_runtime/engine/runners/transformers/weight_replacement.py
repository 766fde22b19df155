"""Finds the weight matrices of a transformers model, and replaces each with a `KernelWeight`."""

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
from wakeful_runtime.engine.loader.weights import StoredMatrix
from wakeful_runtime.engine.ops.cpu.kernels.thread_pool import ThreadPool
from wakeful_runtime.engine.ops.torch.linear import ConcatenatedLinearMethod, LinearMethod
from wakeful_runtime.engine.ops.torch.transfer import as_array
from wakeful_runtime.engine.runners.transformers.experts import is_stack, is_transposed
from wakeful_runtime.engine.runners.transformers.kernel_weight import (
    CpuLinearMethod,
    KernelWeight,
    SharedBuffers,
)
from wakeful_runtime.engine.runners.transformers.placeholders import Placeholders

_ROUTERS = (".router", ".router.layer", ".router.classifier")


class WeightReplacer:
    def __init__(
        self, folder: Path, options: LoadOptions, backend: ThreadPool | torch.device
    ) -> None:
        """With the CPU kernels, torch computes all but the matrices' products in float32."""
        self._files = MappedFiles(folder)
        # A repository's own code may order the layers differently at each start.
        reader = f"transformers {transformers.__version__}"
        source = None if options.trust_remote_code else (folder, reader)
        self.factory: CpuWeightFactory | TorchWeightFactory
        if isinstance(backend, ThreadPool):
            self.factory = CpuWeightFactory(options, backend, self._files.release, source)
            self._buffers = SharedBuffers(backend)
        else:
            self.factory = TorchWeightFactory(options, backend, self._files.release, source)
        self.placeholders = Placeholders()
        self._expert_stacks: dict[tuple[nn.Module, str], KernelWeight] = {}

    @contextmanager
    def while_loading(self) -> Iterator[None]:
        """Replaces each stack of experts as it is loaded, and keeps the files out of memory.

        Stacks may be copies, and would add up to nearly the whole model before the first was
        quantized. Other weights arrive mapped, but loading touches each, and in a file that was
        just downloaded a touch maps up to 2 MiB.
        """
        # Otherwise transformers' threads touch every tensor before the first one arrives here.
        os.environ.setdefault("HF_DEACTIVATE_ASYNC_LOAD", "1")

        def on_parameter(module: nn.Module, name: str, parameter: nn.Parameter) -> Any:
            if parameter.is_meta:
                return None
            self._files.find()
            if not is_stack(module, parameter):
                is_matrix = _is_matrix(module, parameter)
                packed = None if is_matrix else self.placeholders.find(parameter)
                self._files.release_all()
                # A layer of a family's own, such as a router, is left to torch.
                return _like(parameter, torch.from_numpy(packed.dense())) if packed else None
            self._expert_stacks[module, name] = self._replacement(module, parameter, None)
            self._files.release_all()
            _trim_heap()
            return _like(parameter, parameter.new_zeros(()).expand(parameter.shape))

        with nn.modules.module.register_module_parameter_registration_hook(on_parameter):
            yield

    def finish(self, model: Any) -> int:
        """Replaces the remaining matrices, moves the rest to them, and returns their bytes."""
        self._files.find()
        ends = (model.get_input_embeddings(), model.get_output_embeddings())
        vocabulary = {id(end.weight): end.weight.numel() for end in ends if end is not None}
        fraction = sum(vocabulary.values()) / model.num_parameters()
        # Tied weights are one parameter with several owners.
        owners: dict[int, list[tuple[nn.Module, str]]] = {}
        for path, module in model.named_modules():
            for name, parameter in module.named_parameters(recurse=False):
                # A rounded router would send tokens to other experts.
                if path.endswith(_ROUTERS) and not self.placeholders.find(parameter):
                    continue
                if _is_matrix(module, parameter) or id(parameter) in vocabulary:
                    owners.setdefault(id(parameter), []).append((module, name))
        paths = {module: path for path, module in model.named_modules()}
        for key, places in owners.items():
            module, name = places[0]
            replacement = self._expert_stacks.get(places[0])
            if replacement is None:
                vocab_fraction = fraction if key in vocabulary else None
                weights = getattr(module, name)
                replacement = self._replacement(module, weights, vocab_fraction, paths[module])
            for module, name in places:
                delattr(module, name)
                setattr(module, name, replacement)
        # transformers asks a parameter for the model's device, and OLMo has only matrices.
        if not list(model.parameters()):
            model.device_marker = nn.Parameter(torch.empty(0), requires_grad=False)
        if isinstance(self.factory, TorchWeightFactory):
            # Buffers keep their types: rotary frequencies need float32.
            for parameter in model.parameters():
                parameter.data = self.factory.to_device(parameter.data)
            model.to(self.factory.device)
        else:
            # A view of the file, however small, would keep all of it mapped.
            for tensor in (*model.parameters(), *model.buffers()):
                dtype = torch.float32 if tensor.is_floating_point() else tensor.dtype
                tensor.data = tensor.data.to(dtype, copy=True)
                self._files.release_all()
        self.factory.finish()
        _trim_heap()
        return self.factory.matrix_bytes

    def _replacement(
        self, module: nn.Module, weights: torch.Tensor, vocab_fraction: float | None, name: str = ""
    ) -> KernelWeight:
        is_flipped = isinstance(module, Conv1D) or is_transposed(module)
        upright = weights.detach().mT if is_flipped else weights.detach()
        stored = self.placeholders.find_experts(upright) if weights.ndim == 3 else None
        if stored is None:
            parts = upright if weights.ndim == 3 else [upright]
            stored = [[self.placeholders.find(part) or as_array(part)] for part in parts]
        matrices = [self._matrix(each, vocab_fraction, name) for each in stored]
        if isinstance(self.factory, TorchWeightFactory):
            self._files.release_all()
        return KernelWeight(matrices, is_flipped, weights.ndim == 3)

    def _matrix(
        self, stored: list[StoredMatrix], vocab_fraction: float | None, name: str
    ) -> LinearMethod:
        if isinstance(self.factory, TorchWeightFactory):
            return self.factory.matrices(stored, vocab_fraction)
        matrices = self.factory.matrices(stored, vocab_fraction, [name] * len(stored))
        parts = [CpuLinearMethod(each, self._buffers) for each in matrices]
        return parts[0] if len(parts) == 1 else ConcatenatedLinearMethod(parts)


def _like(parameter: nn.Parameter, data: torch.Tensor) -> nn.Parameter:
    replacement = nn.Parameter(data.to(parameter.dtype))
    vars(replacement).update(vars(parameter))
    return replacement


def _is_matrix(module: nn.Module, parameter: torch.Tensor) -> bool:
    if isinstance(module, nn.Linear | Conv1D):
        return parameter.ndim == 2
    return is_stack(module, parameter)


def _trim_heap() -> None:
    """glibc keeps freed tensors of up to 32 MiB for itself. Other C libraries lack the call."""
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
