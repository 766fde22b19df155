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
    permute,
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

    def remove_lora(self, adapter: int) -> None:
        self.updates = [each for each in self.updates if each.adapter != adapter]


class ExpertWorkspace:
    """The memory that all layers' experts share, with a row for each pair of a row and a choice."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._mappings = cache(ExpertMapping)
        self._inputs = cache(partial(LinearInput.for_weights, target=target))
        self._outputs, self._scratch = cache(buffer), cache(buffer)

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
        yield from self._linear(mapping, gate_up, write_inputs, MAX_ROWS, adapters, hidden)
        write_gated = partial(activate, mapping, hidden, experts.activation)
        yield from self._linear(mapping, down, write_gated, pairs, adapters, outputs)

    def combine(self, routing: Routing, out: Floats, *, accumulate: bool) -> KernelCall:
        mapping = self._mapping(routing)
        outputs = self._outputs(out.shape[1], MAX_ROWS * mapping.top_k)
        return combine(self._target, mapping, outputs, out, accumulate=accumulate)

    def _linear(
        self,
        mapping: ExpertMapping,
        stack: CpuExpertStack,
        write: Callable[[LinearInput], KernelCall],
        rows: int,
        adapters: LoRAMapping | None,
        out: Floats,
    ) -> Iterator[KernelCall]:
        """`write` fills so many `rows` of inputs. It may read the buffer that `out` is."""
        orders, size = stack.weights.orders, stack.in_features
        has_lora = bool(adapters and stack.updates)
        if has_lora or orders is not None:
            floats = self._inputs("float32", size, rows=rows)
            yield write(floats)
        inputs = self._inputs(stack.format, size, rows=rows if orders is None else len(out))
        if orders is None:
            yield write(inputs)
        else:
            scratch = self._scratch(inputs.rows.shape[1], len(out))
            yield permute(mapping, floats, orders, scratch, inputs)
        yield grouped_linear(mapping, inputs, stack.weights, out)
        if adapters and has_lora:
            yield apply_expert_lora(mapping, adapters, floats, stack.updates, out)

    def _mapping(self, routing: Routing) -> ExpertMapping:
        return self._mappings(routing.spec.num_experts, routing.spec.top_k)
