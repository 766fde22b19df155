"""Slices each weight to one rank's shard as transformers loads it.

A weight arrives as a view of the mapped file, so the other ranks' parts are never read. The rest of
the engine sees an ordinary, smaller model, and moves and quantizes it like any other.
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
from wakeful_runtime.engine.distributed.transformers.collectives import split_attention, wrap_module
from wakeful_runtime.engine.distributed.transformers.plan import ModulePlan, ParallelStyle, Plan


@contextmanager
def sharding(plan: Plan, group: ProcessGroup, on_weight: Callable[[], None]) -> Iterator[None]:
    """Applies to the model that is loaded within. Hooks that are added later see only shards."""
    # Otherwise transformers' threads run ahead, and hold every tensor that they convert.
    os.environ.setdefault("HF_DEACTIVATE_ASYNC_LOAD", "1")
    sharder = _Sharder(plan, group, on_weight)
    # torch's annotation leaves out that a hook may return a replacement.
    on_parameter: Any = sharder.on_parameter
    with (
        registration.register_module_module_registration_hook(sharder.on_module),
        registration.register_module_parameter_registration_hook(on_parameter),
    ):
        yield
    if missed := plan.keys() - sharder.wrapped:
        raise RuntimeError(f"{min(missed)} is in the plan, but was not loaded")


class _Mesh(DeviceMesh):
    """Tells a DTensor which shard is this rank's. Nothing is sent over this mesh."""

    def __init__(self, group: ProcessGroup) -> None:
        # torch takes one mesh for another if their ranks and names are the same.
        ranks, names = list(range(group.size)), (f"as seen by {group.rank}",)
        super().__init__("cpu", ranks, mesh_dim_names=names, _init_backend=False, _rank=group.rank)

    def get_local_rank(self, mesh_dim: int | str | None = None) -> int:
        return self._rank


class _Sharder:
    def __init__(self, plan: Plan, group: ProcessGroup, on_weight: Callable[[], None]) -> None:
        self._plan, self._group, self._on_weight = plan, group, on_weight
        self._parents: dict[nn.Module, tuple[nn.Module, str]] = {}
        self._experts = {
            each.kind: each for each in plan.values() if each.style is ParallelStyle.EXPERT_PARALLEL
        }
        self._mesh = _Mesh(group)
        self.wrapped: set[str] = set()

    def on_module(self, parent: nn.Module, name: str, module: nn.Module) -> None:
        """Records the tree of modules, since `on_parameter` is not told a module's name."""
        self._parents[module] = parent, name

    def on_parameter(
        self, module: nn.Module, name: str, whole: nn.Parameter
    ) -> nn.Parameter | None:
        if whole.is_meta:
            return self._placeholder(module, name, whole)
        self._on_weight()
        path = self._path(module)
        if (module_plan := self._plan.get(path)) is None:
            return None
        if path not in self.wrapped:
            self.wrapped.add(path)
            self._wrap(path, module, module_plan)
        # A tied weight comes a second time, already sharded.
        if whole.shape != module_plan.shapes.get(name):
            return None
        if isinstance(whole, DTensor):
            data = whole.to_local().detach()
        else:
            data = _slice(whole.detach(), name, module_plan, self._group)
        shard: Any = nn.Parameter(data, requires_grad=False)
        # Otherwise transformers would fill it with random numbers.
        shard._is_hf_initialized = getattr(whole, "_is_hf_initialized", False)
        return cast("nn.Parameter", shard)

    def _placeholder(
        self, module: nn.Module, name: str, whole: nn.Parameter
    ) -> nn.Parameter | None:
        """transformers stacks experts as it loads. Given a DTensor, it stacks only this rank's."""
        module_plan = self._experts.get(type(module))
        if module_plan is None or name not in module_plan.shapes:
            return None
        own = whole.detach()[self._group.tp.partition(len(whole))]
        return nn.Parameter(DTensor.from_local(own, self._mesh, [Shard(0)], run_check=False))

    def _path(self, module: nn.Module) -> str:
        names = []
        while module in self._parents:
            module, name = self._parents[module]
            names.append(name)
        return ".".join(reversed(names))

    def _wrap(self, path: str, module: nn.Module, module_plan: ModulePlan) -> None:
        wrap_module(module, module_plan, self._group)
        parent: Any = self._parents[module][0]
        if module_plan.style is ParallelStyle.ROWWISE_SPLIT_INPUT:
            split_attention(parent, self._group)
        if path.endswith(".k_proj") and hasattr(parent, "num_key_value_groups"):
            # The queries of a key-value head that is on several ranks are spread over them.
            parent.num_key_value_groups //= self._group.size // module_plan.parts


def _slice(
    whole: torch.Tensor, name: str, module_plan: ModulePlan, group: ProcessGroup
) -> torch.Tensor:
    if module_plan.style not in (ParallelStyle.ROWWISE, ParallelStyle.ROWWISE_SPLIT_INPUT):
        shard = whole[group.tp.partition(len(whole), module_plan.parts)]
    elif name == "bias":
        # The ranks' results are summed, so only rank 0 keeps the bias.
        return torch.zeros_like(whole) if group.rank else whole
    else:
        shard = whole[:, group.tp.partition(whole.shape[1])]
    # A view of a mapped file costs nothing, but one of allocated memory keeps all of it alive.
    return shard.clone() if whole.untyped_storage().resizable() else shard
