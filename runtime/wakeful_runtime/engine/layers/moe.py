"""The sparse feed-forward block: a router sends each token to a few of many small MLPs.

The ranks of a sharded model divide the experts among them. Each expert stays whole, so it stays
mapped, and suits any quantized format. Every rank has the whole router.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wakeful_runtime.engine.layers.linear import LoRALayer, UnquantizedLinear
from wakeful_runtime.engine.layers.mlp import GatedMLP
from wakeful_runtime.engine.layers.module import Module
from wakeful_runtime.engine.loader.checkpoint import expect_tensor
from wakeful_runtime.engine.loader.weights import StoredMatrix, WeightLoader, WeightShard
from wakeful_runtime.engine.lora.types import LoRATarget, LoRAWeights
from wakeful_runtime.engine.ops.interface import Activation, Ops, Tensor
from wakeful_runtime.engine.ops.moe import ClampedSwiGLU, Experts, Routing, RoutingSpec
from wakeful_runtime.utils.errors import invalid_spec

Floats = NDArray[np.float32]


class Router(UnquantizedLinear):
    """Computes each expert's logit. It is never quantized, since rounding changes the choice."""

    def __init__(
        self,
        weights: WeightLoader,
        name: str,
        hidden_size: int,
        spec: RoutingSpec,
        *,
        correction_bias: Floats | None = None,
        expert_scales: Floats | None = None,
    ) -> None:
        super().__init__(weights, [WeightShard(weights.path(name), spec.num_experts, hidden_size)])
        vectors = (
            None if each is None else weights.factory.float32_vector(each)
            for each in (correction_bias, expert_scales)
        )
        self.hidden_size, self.routing = hidden_size, Routing(spec, *vectors)


class SharedExpert(Module):
    """An MLP that every token goes through. Its output is this rank's part of the sum."""

    def __init__(
        self,
        weights: WeightLoader,
        name: str,
        hidden_size: int,
        intermediate_size: int,
        activation: Activation,
        *,
        gate: str | None = None,
    ) -> None:
        """`gate` names a linear layer with one output, whose sigmoid scales the result."""
        self.mlp = GatedMLP(
            weights.at(name), hidden_size, intermediate_size, activation, reduce_results=False
        )
        self.gate = None
        if gate:
            shard = WeightShard(weights.path(gate), 1, hidden_size)
            self.gate = UnquantizedLinear(weights, [shard])

    def __call__(self, ops: Ops, x: Tensor) -> Tensor:
        out = self.mlp(ops, x)
        return ops.multiply(out, self.gate(ops, x), "sigmoid") if self.gate else out


class ExpertLinear(LoRALayer):
    """One linear layer of all of this rank's experts.

    A checkpoint has either one tensor for all experts, called `name`, or a module for each expert,
    with a matrix for each of `parts`. An adapter may have either, whichever the checkpoint has.
    """

    def __init__(
        self,
        weights: WeightLoader,
        name: str,
        parts: Sequence[str],
        shape: tuple[int, int, int],
        own: range,
        *,
        is_transposed: bool,
    ) -> None:
        """`shape` is the number of all experts, of the outputs of all `parts`, and of inputs."""
        super().__init__(weights, [])
        self._prefix, self._name, self._parts = weights.prefix, weights.path(name), parts
        self._shape, self._own = shape, own
        if self._name in weights.tensors or not parts:
            stored = self._read_stacked(weights, is_transposed)
        else:
            stored = self._read_modules(weights)
        weights.count.in_matrices += len(own) * shape[1] * shape[2]
        bias = None
        if f"{self._name}_bias" in weights.tensors:
            bias = weights.read_vector(f"{name}_bias", *shape[:2])[own.start : own.stop]
        for matrices in stored:
            self.tp.on_progress()
            self.weights.append(self.factory.matrices(matrices))
        self.stack = self.factory.expert_stack(self.weights, bias)

    def lora_targets(self) -> dict[str, LoRATarget]:
        count, out_features, in_features = self._shape
        targets = {self._name: LoRATarget(in_features, out_features, num_experts=count)}
        for part in self._parts:
            target = LoRATarget(in_features, out_features // len(self._parts))
            targets |= {f"{self._prefix}{expert}.{part}": target for expert in range(count)}
        return targets

    def add_lora(self, adapter: int, updates: Mapping[str, LoRAWeights]) -> int:
        size, (_, out_features, in_features) = 0, self._shape
        if update := updates.get(self._name):
            a, b = (each[self._own.start : self._own.stop] for each in (update.a, update.b))
            size += self.stack.add_lora(adapter, range(out_features), a, b)
        for index, part in enumerate(self._parts):
            width = out_features // len(self._parts)
            found = [updates.get(f"{self._prefix}{expert}.{part}") for expert in self._own]
            if rank := max(len(each.a) if each else 0 for each in found):
                a = np.zeros((len(found), rank, in_features), np.float32)
                b = np.zeros((len(found), width, rank), np.float32)
                for expert, each in enumerate(found):
                    if each:
                        a[expert, : len(each.a)], b[expert, :, : len(each.a)] = each.a, each.b
                outputs = range(index * width, (index + 1) * width)
                size += self.stack.add_lora(adapter, outputs, a, b)
        return size

    def remove_lora(self, adapter: int) -> None:
        self.stack.remove_lora(adapter)

    def _read_stacked(self, weights: WeightLoader, is_transposed: bool) -> list[list[StoredMatrix]]:
        """Qwen3-VL's published experts are transposed, but transformers reads either shape."""
        count, out_features, in_features = self._shape
        transposed, found = (count, in_features, out_features), weights.tensors.get(self._name)
        if found is not None and found.shape == transposed != self._shape:
            is_transposed = True
        shape = transposed if is_transposed else self._shape
        stack: Any = expect_tensor(weights.tensors, self._name, shape)
        return [[stack[expert].T if is_transposed else stack[expert]] for expert in self._own]

    def _read_modules(self, weights: WeightLoader) -> list[list[StoredMatrix]]:
        shape, tensors = (self._shape[1] // len(self._parts), self._shape[2]), weights.tensors
        return [
            [expect_tensor(tensors, f"{self._prefix}{n}.{x}.weight", shape) for x in self._parts]
            for n in self._own
        ]


class SparseMoE(Module):
    """Sums the chosen experts' `down(activation(gate(x)) * up(x))` by the router's weights."""

    def __init__(
        self,
        weights: WeightLoader,
        router: Router,
        intermediate_size: int,
        activation: Activation | ClampedSwiGLU,
        *,
        names: Sequence[str] = ("gate_proj", "up_proj", "down_proj"),
        is_transposed: bool = False,
        shared: SharedExpert | None = None,
    ) -> None:
        """`names` are those of an expert's three matrices, in checkpoints that do not stack them.

        With `is_transposed`, a stack is shaped (experts, inputs, outputs) even if it is square.
        """
        self.router, self.shared, self.tp = router, shared, weights.tp
        count, hidden_size = router.routing.spec.num_experts, router.hidden_size
        if count < self.tp.size:
            raise invalid_spec(
                f"The model's {count} experts cannot be divided among {self.tp.size} ranks. Shard"
                f" it over {count} at most."
            )
        own = range(count)[self.tp.partition(count)]
        self.gate_up_proj, self.down_proj = (
            ExpertLinear(weights, name, parts, (count, *shape), own, is_transposed=is_transposed)
            for name, parts, shape in (
                ("gate_up_proj", names[:2], (2 * intermediate_size, hidden_size)),
                ("down_proj", names[2:], (hidden_size, intermediate_size)),
            )
        )
        self.experts = Experts(self.gate_up_proj.stack, self.down_proj.stack, activation, own)

    def __call__(
        self,
        ops: Ops,
        x: Tensor,
        residual: Tensor | None = None,
        *,
        router_input: Tensor | None = None,
    ) -> Tensor:
        """With a `residual`, the result is added to that, which may be overwritten."""
        # The ranks' results are summed, so only rank 0 adds the residual.
        out = None if self.tp.rank else residual
        if self.shared:
            shared = self.shared(ops, x)
            out = shared if out is None else ops.add(shared, out)
        logits = self.router(ops, x if router_input is None else router_input)
        out = ops.experts(x, logits, self.router.routing, self.experts, out)
        return ops.all_reduce(out, self.tp.communicator) if self.tp.communicator else out
