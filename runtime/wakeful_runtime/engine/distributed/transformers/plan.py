"""Reads transformers' tensor-parallel plan for a family, and checks it against the config.

transformers does not apply the plan itself, because it would use DTensors, which the engine's
quantized weights and kernels cannot work with.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Any

import torch
from torch import nn

from wakeful_api.contract.replica import RuntimeSettings
from wakeful_api.resource.status import Task
from wakeful_runtime.engine.distributed.validation import cannot_shard, check_divisible
from wakeful_runtime.engine.runners.transformers.architecture import find_architecture


class ParallelStyle(StrEnum):
    """The values are the names in transformers' plans."""

    COLWISE = auto()
    """A rank computes some of the outputs, and goes on with those alone."""
    COLWISE_GATHER_OUTPUT = auto()
    ROWWISE = auto()
    """A rank is given some of the inputs, and the results are summed."""
    ROWWISE_SPLIT_INPUT = auto()
    """As `ROWWISE`, but a rank is given all the inputs and picks its own."""
    EMBEDDING_ROWWISE = auto()
    EXPERT_PARALLEL = "ep_dispatch_experts"


_STYLES = {style.value: style for style in ParallelStyle} | {"unit_colwise": ParallelStyle.COLWISE}
# An expert's parameters follow their module, and the others matter only to training.
_NOT_SHARDED = {"grouped_gemm", "mla_kv_a_proj", "replicate", "replicated_with_grad_allreduce"}
_KINDS = {ParallelStyle.EMBEDDING_ROWWISE: nn.Embedding, ParallelStyle.EXPERT_PARALLEL: nn.Module}
_KEYS_AND_VALUES = (".k_proj", ".v_proj")


@dataclass(frozen=True, slots=True)
class ModulePlan:
    style: ParallelStyle
    kind: type[nn.Module]
    shapes: Mapping[str, torch.Size]
    """The unsharded shapes of the module's parameters."""
    parts: int
    """The number of distinct shards: fewer than the ranks if a key-value head is replicated."""


Plan = Mapping[str, ModulePlan]
"""By the name of the module."""


def read_plan(stored: dict[str, Any], settings: RuntimeSettings, ranks: int) -> Plan:
    """Needs only config.json. Raises `FatalError` if the model cannot be split over `ranks`."""
    model = _skeleton(stored, settings)
    modules = dict(model.named_modules())
    styles = _styles(model, settings)
    if not {ParallelStyle.ROWWISE, ParallelStyle.ROWWISE_SPLIT_INPUT} & set(styles.values()):
        raise cannot_shard(settings, _no_plan(model.config.model_type))
    config = model.config.get_text_config()
    num_heads = config.num_attention_heads
    num_kv_heads = getattr(config, "num_key_value_heads", None) or num_heads
    if not isinstance(num_heads, int) or not isinstance(num_kv_heads, int):
        raise cannot_shard(settings, "a model whose layers differ in their heads is not sharded")
    experts = {modules[x].num_experts for x in styles if styles[x] is ParallelStyle.EXPERT_PARALLEL}
    check_divisible(settings, ranks, num_heads, num_kv_heads, [(x, "experts") for x in experts])
    plan = {}
    for name, style in styles.items():
        shapes = {key: each.shape for key, each in modules[name].named_parameters(recurse=False)}
        is_kv_proj = style is ParallelStyle.COLWISE and name.endswith(_KEYS_AND_VALUES)
        parts = min(num_kv_heads, ranks) if is_kv_proj else ranks
        plan[name] = ModulePlan(style, type(modules[name]), shapes, parts)
    return plan


def _skeleton(stored: dict[str, Any], settings: RuntimeSettings) -> Any:
    architecture = find_architecture(stored, Task.GENERATE)
    # transformers' errors for a config that it cannot use have no common base.
    try:
        return architecture.skeleton()
    except Exception as error:
        cause = str(error).strip().partition("\n")[0][:200].rstrip(".")
        raise cannot_shard(settings, f"{_no_plan(stored['model_type'])} ({cause})") from error


def _styles(model: Any, settings: RuntimeSettings) -> dict[str, ParallelStyle]:
    rules = {**model.tp_plan, **model.ep_plan}
    vocab_rules = {
        model.get_input_embeddings(): "embedding_rowwise",
        model.get_output_embeddings(): "colwise_gather_output",
    }
    styles = {}
    for name, part in (*model.named_modules(), *model.named_parameters()):
        # The embedding and the head are often tied, so they are split alike whatever the plan says.
        rule = vocab_rules.get(part) or rules.get(re.sub(r"\.\d+(?=\.|$)", ".*", name))
        if rule is None or rule in _NOT_SHARDED:
            continue
        style = _STYLES.get(rule)
        if style is None or not isinstance(part, _KINDS.get(style, nn.Linear)):
            raise cannot_shard(
                settings,
                f"the plan for {model.config.model_type} models splits {name} in a way ({rule})"
                " that the built-in engine does not",
            )
        styles[name] = style
    return styles


def _no_plan(family: str) -> str:
    return f"transformers has no plan for sharding a {family} model"
