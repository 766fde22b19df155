"""The stacks of experts in transformers' models, and the checkpoints' matrices that they hold."""

import copy
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers.integrations.moe import ALL_EXPERTS_FUNCTIONS

from wakeful_runtime.engine.loader.weights import StoredMatrix
from wakeful_runtime.engine.ops.torch.linear import UnquantizedLinearMethod
from wakeful_runtime.engine.ops.torch.moe import Pairs, TorchExpertStack
from wakeful_runtime.engine.runners.transformers.kernel_weight import KernelWeight

# These are older than the decorator that gives every other module of experts `is_transposed`.
_IS_TRANSPOSED = {"JetMoeParallelExperts": False, "Llama4TextExperts": True}
_GROUPED = "wakeful"
_OWN_TENSOR = re.compile(r"(.*\.experts)\.(\d+)\.(\w+)\.weight")
_LAYOUTS = (
    {"gate_up_proj": ("gate_proj", "up_proj"), "down_proj": ("down_proj",)},
    {"gate_up_proj": ("w1", "w3"), "down_proj": ("w2",)},
    {"up_proj": ("up_proj",), "down_proj": ("down_proj",)},
)
"""For each stack of a module, the matrices of an expert that it joins."""


@dataclass(frozen=True, slots=True)
class SeparateExperts:
    """A stack of which the checkpoint has each expert's matrices as tensors of their own."""

    matrices: list[list[StoredMatrix]]
    is_transposed: bool
    """Whether the module wants the inputs before the outputs."""

    @property
    def shape(self) -> tuple[int, int, int]:
        first = self.matrices[0]
        return len(self.matrices), sum(map(len, first)), first[0].shape[1]


def is_stack(module: nn.Module, parameter: Tensor) -> bool:
    has_experts = hasattr(module, "is_transposed") or type(module).__name__ in _IS_TRANSPOSED
    return parameter.ndim == 3 and has_experts


def is_transposed(module: nn.Module) -> bool:
    return bool(getattr(module, "is_transposed", _IS_TRANSPOSED.get(type(module).__name__)))


def has_separate_experts(tensors: Mapping[str, Any]) -> bool:
    return any(map(_OWN_TENSOR.fullmatch, tensors))


def join_experts(tensors: Mapping[str, Any], skeleton: nn.Module) -> dict[str, Any]:
    """Puts `SeparateExperts` in the place of the tensors that transformers would copy into a stack.

    A family that arranges its experts in another way is left to transformers.
    """
    wanted = {
        (name, (each.mT if is_transposed(module) else each).shape): is_transposed(module)
        for module in skeleton.modules()
        for name, each in module.named_parameters(recurse=False)
        if is_stack(module, each)
    }
    layers: dict[str, dict[str, dict[int, str]]] = defaultdict(lambda: defaultdict(dict))
    for name in tensors:
        if found := _OWN_TENSOR.fullmatch(name):
            layers[found[1]][found[3]][int(found[2])] = name
    joined = dict(tensors)
    for prefix, names in layers.items():
        layout = next((x for x in _LAYOUTS if set(names) == set().union(*x.values())), {})
        experts = range(max(map(len, names.values())))
        if any(set(each) != set(experts) for each in names.values()):
            continue
        for stack, parts in layout.items():
            matrices = [[tensors[names[part][expert]] for part in parts] for expert in experts]
            shapes = {(sum(map(len, each)), x.shape[-1]) for each in matrices for x in each}
            key = stack, torch.Size([len(experts), *shapes.pop()])
            if not shapes and key in wanted:
                joined[f"{prefix}.{stack}"] = SeparateExperts(matrices, wanted[key])
                for name in (name for part in parts for name in names[part].values()):
                    del joined[name]
    return joined


def group_experts(model: nn.Module) -> None:
    """Runs the experts on the engine's grouped kernel wherever it works, so that a graph can.

    In a capture, transformers would copy one expert for each row and choice.
    """
    ALL_EXPERTS_FUNCTIONS.register(_GROUPED, _run_grouped)
    module: Any
    for module in model.modules():
        is_llama4 = type(module).__name__ == "Llama4TextExperts"
        if not (is_llama4 or hasattr(module, "has_gate")):
            continue
        first = "gate_up_proj" if is_llama4 or module.has_gate else "up_proj"
        stacks = [_expert_stack(module, name) for name in (first, "down_proj")]
        if all(each.is_grouped for each in stacks):
            module.grouped_stacks = stacks
            if not is_llama4:
                # All layers share a config, and another may not be grouped.
                module.config = copy.copy(module.config)
                module.config._experts_implementation_internal = _GROUPED


def _expert_stack(module: nn.Module, name: str) -> TorchExpertStack:
    weight, bias = getattr(module, name), getattr(module, f"{name}_bias", None)
    if isinstance(weight, KernelWeight):
        return TorchExpertStack(weight.matrices, bias)
    upright = weight.detach().mT if is_transposed(module) else weight.detach()
    return TorchExpertStack([*map(UnquantizedLinearMethod, upright)], bias, upright)


def _run_grouped(
    module: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor
) -> Tensor:
    """An index past the last expert marks a choice that adds nothing, such as another rank's."""
    from wakeful_runtime.engine.ops.triton.experts import weighted_sum

    up, down = module.grouped_stacks
    pairs = Pairs(top_k_index, range(len(module.down_proj)))
    activate = module._apply_gate if module.has_gate else module.act_fn
    outputs = down(activate(up(hidden_states, pairs)), pairs)
    if getattr(module, "has_post_expert_norm", False):
        outputs = module._apply_post_expert_norm(outputs, pairs.valid_experts)
    return weighted_sum(outputs, top_k_index, top_k_weights, pairs.own).to(hidden_states.dtype)


def route_sparsely(model: nn.Module) -> None:
    """transformers gives every row to every expert of Llama 4, as zeros if it chose another."""
    for module in model.modules():
        if type(module).__name__ == "Llama4TextMoe":
            module.forward = partial(_run_chosen_experts, module)


def _run_chosen_experts(moe: Any, hidden_states: Tensor) -> tuple[Tensor, Tensor]:
    x, experts = hidden_states.reshape(-1, moe.hidden_dim), moe.experts
    scores, logits = moe.router(x)
    out = moe.shared_expert(x)
    if stacks := getattr(experts, "grouped_stacks", None):
        # The scores multiply the experts' inputs, and not their outputs.
        chosen = logits.topk(moe.top_k).indices
        scaled = (x[:, None] * scores.gather(1, chosen)[..., None]).flatten(0, 1)
        pairs = Pairs(chosen, range(moe.num_experts))
        gate, up = stacks[0](scaled, pairs).chunk(2, dim=-1)
        outputs = stacks[1](experts.act_fn(gate) * up, pairs)
        return out.add_(outputs.view(*chosen.shape, -1).sum(dim=1)), logits
    for expert in scores.any(dim=0).nonzero()[:, 0].tolist():
        rows = scores[:, expert].nonzero()[:, 0]
        scaled = x[rows] * scores[rows, expert, None]
        gate, up = (scaled @ experts.gate_up_proj[expert]).chunk(2, dim=-1)
        out.index_add_(0, rows, (experts.act_fn(gate) * up) @ experts.down_proj[expert])
    return out, logits
