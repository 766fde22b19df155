"""Routed experts on the CPU: their weights, and the kernel calls that make up a layer."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial

from wakeful_runtime.engine.ops.cpu.kernels.inputs import LinearInput
from wakeful_runtime.engine.ops.cpu.kernels.kernel import MAX_ROWS, KernelCall, buffer
from wakeful_runtime.engine.ops.cpu.kernels.lora import LoRAMapping
from wakeful_runtime.engine.ops.cpu.kernels.matrix import Matrix
from wakeful_runtime.engine.ops.cpu.kernels.moe import (
    ExpertLoRA,
    ExpertMatrices,
    Floats,
    activate,
    apply_expert_lora,
    combine,
    grouped_linear,
)
from wakeful_runtime.engine.ops.cpu.kernels.routing import ExpertMapping
from wakeful_runtime.engine.ops.cpu.kernels.target import Target
from wakeful_runtime.engine.ops.moe import Experts, Routing


class CpuExpertStack:
    """An `ExpertStack`. The matrices stay where they are, and a table has their addresses."""

    def __init__(
        self, matrices: Sequence[Sequence[Matrix]], bias: Floats | None, target: Target
    ) -> None:
        self.weights = ExpertMatrices.of(matrices, bias, target)
        self.format, self.in_features = matrices[0][0].format, matrices[0][0].in_features
        self.out_features = sum(matrix.out_features for matrix in matrices[0])
        self.updates: list[ExpertLoRA] = []

    def add_lora(self, adapter: int, outputs: range, a: Floats, b: Floats) -> int:
        self.updates.append(ExpertLoRA.of(adapter, outputs, a, b))
        return a.nbytes + b.nbytes


class ExpertWorkspace:
    """The memory that all layers' experts share, with a row for each pair of a row and a choice."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._mappings = cache(ExpertMapping)
        self._inputs = cache(partial(LinearInput.for_weights, target=target))
        self._outputs = cache(buffer)

    def calls(
        self,
        write_inputs: Callable[[LinearInput], KernelCall],
        logits: Floats,
        routing: Routing,
        experts: Experts,
        adapters: LoRAMapping | None,
    ) -> Iterator[KernelCall]:
        """Yields the calls that compute each pair's output, for `combine` to sum."""
        mapping = self._mapping(routing)
        pairs, gate_up, down = MAX_ROWS * mapping.top_k, experts.gate_up, experts.down
        hidden, outputs = (self._outputs(each.out_features, pairs) for each in (gate_up, down))
        yield from mapping.route(self._target, logits, routing, experts.own)
        for stack, write, rows, out in (
            (gate_up, write_inputs, MAX_ROWS, hidden),
            (down, partial(activate, mapping, hidden, experts.activation), pairs, outputs),
        ):
            inputs = self._inputs(stack.format, stack.in_features, rows=rows)
            yield write(inputs)
            lora = []
            if adapters and stack.updates:
                floats = self._inputs("float32", stack.in_features, rows=rows)
                yield write(floats)
                lora.append(apply_expert_lora(mapping, adapters, floats, stack.updates, out))
            # This comes after both writes, which may read the buffer that it overwrites.
            yield grouped_linear(mapping, inputs, stack.weights, out)
            yield from lora

    def combine(self, routing: Routing, out: Floats, *, accumulate: bool) -> KernelCall:
        mapping = self._mapping(routing)
        outputs = self._outputs(out.shape[1], MAX_ROWS * mapping.top_k)
        return combine(self._target, mapping, outputs, out, accumulate=accumulate)

    def _mapping(self, routing: Routing) -> ExpertMapping:
        return self._mappings(routing.spec.num_experts, routing.spec.top_k)
