"""Cuts each weight down to one rank's share as transformers loads it.

A weight arrives as a view of the mapped file, so what is cut away is never read. The rest of the
engine sees an ordinary, smaller model, and places and quantizes it as it would any other.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, cast

import torch
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Shard
from torch.nn.modules import module as registration

from wakeful_runtime.engine.distributed.group import ProcessGroup
from wakeful_runtime.engine.distributed.transformers.collectives import connect, split_attention
from wakeful_runtime.engine.distributed.transformers.plan import Cut, Plan, Style


@contextmanager
def cutting(plan: Plan, group: ProcessGroup, on_weight: Callable[[], None]) -> Iterator[None]:
    """Applies to the model that is loaded within. Hooks that are added later see only shares."""
    # Otherwise transformers' threads run ahead, and hold every tensor that they convert.
    os.environ.setdefault("HF_DEACTIVATE_ASYNC_LOAD", "1")
    cutter = _Cutter(plan, group, on_weight)
    take: Any = cutter.take  # torch's annotation forgets that a hook may give a replacement
    with (
        registration.register_module_module_registration_hook(cutter.note_module),
        registration.register_module_parameter_registration_hook(take),
    ):
        yield
    if missed := plan.keys() - cutter.connected:
        raise RuntimeError(f"{min(missed)} is in the plan, but was not loaded")


class _Mesh(DeviceMesh):
    """Only says which share is this rank's. Nothing is sent over it."""

    def __init__(self, group: ProcessGroup) -> None:
        # torch takes one mesh for another if their ranks and names are the same.
        ranks, names = list(range(group.size)), (f"as seen by {group.rank}",)
        super().__init__("cpu", ranks, mesh_dim_names=names, _init_backend=False, _rank=group.rank)

    def get_local_rank(self, mesh_dim: int | str | None = None) -> int:
        return self._rank


class _Cutter:
    def __init__(self, plan: Plan, group: ProcessGroup, on_weight: Callable[[], None]) -> None:
        self._plan, self._group, self._on_weight = plan, group, on_weight
        self._places: dict[nn.Module, tuple[nn.Module, str]] = {}
        self._experts = {cut.kind: cut for cut in plan.values() if cut.style is Style.EXPERTS}
        self._mesh = _Mesh(group)
        self.connected: set[str] = set()

    def note_module(self, parent: nn.Module, name: str, module: nn.Module) -> None:
        """A hook is not told where its module lies, and the model is not at hand until the end."""
        self._places[module] = parent, name

    def take(self, module: nn.Module, name: str, whole: nn.Parameter) -> nn.Parameter | None:
        if whole.is_meta:
            return self._placeholder(module, name, whole)
        self._on_weight()
        path = self._path(module)
        if (cut := self._plan.get(path)) is None:
            return None
        if path not in self.connected:
            self.connected.add(path)
            self._connect(path, module, cut)
        # A tied weight comes a second time, already cut.
        if whole.shape != cut.shapes.get(name):
            return None
        if isinstance(whole, DTensor):
            data = whole.to_local().detach()
        else:
            data = _share(whole.detach(), name, cut, self._group)
        share: Any = nn.Parameter(data, requires_grad=False)
        # Otherwise transformers would fill it with random numbers.
        share._is_hf_initialized = getattr(whole, "_is_hf_initialized", False)
        return cast("nn.Parameter", share)

    def _placeholder(
        self, module: nn.Module, name: str, whole: nn.Parameter
    ) -> nn.Parameter | None:
        """Experts are stacked before they arrive. For a DTensor, only this rank's are."""
        cut = self._experts.get(type(module))
        if cut is None or name not in cut.shapes:
            return None
        own = whole.detach()[self._group.share(len(whole))]
        return nn.Parameter(DTensor.from_local(own, self._mesh, [Shard(0)], run_check=False))

    def _path(self, module: nn.Module) -> str:
        names = []
        while module in self._places:
            module, name = self._places[module]
            names.append(name)
        return ".".join(reversed(names))

    def _connect(self, path: str, module: nn.Module, cut: Cut) -> None:
        connect(module, cut, self._group)
        parent: Any = self._places[module][0]
        if cut.style is Style.WHOLE_INPUTS:
            split_attention(parent, self._group)
        if path.endswith(".k_proj") and hasattr(parent, "num_key_value_groups"):
            # The queries of a key-value head that is on several ranks are spread over them.
            parent.num_key_value_groups //= self._group.size // cut.parts


def _share(whole: torch.Tensor, name: str, cut: Cut, group: ProcessGroup) -> torch.Tensor:
    if cut.style not in (Style.INPUTS, Style.WHOLE_INPUTS):
        share = whole[group.share(len(whole), cut.parts)]
    elif name == "bias":
        # The ranks' results are summed, and it must count once.
        return torch.zeros_like(whole) if group.rank else whole
    else:
        share = whole[:, group.share(whole.shape[1])]
    # A view of memory, unlike one of the file, would keep the whole alive.
    return share.clone() if whole.untyped_storage().resizable() else share
