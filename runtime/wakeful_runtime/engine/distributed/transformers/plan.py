"""Which layers are cut, and how: transformers' plan for the family, checked against the config.

The plan is only read here. transformers would carry it out on DTensors, which the engine's
quantized weights and kernels cannot work with.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import torch
import transformers
from torch import nn

from wakeful_api.contract.replica import RuntimeSettings
from wakeful_runtime.engine.distributed.validation import cannot_shard
from wakeful_runtime.engine.multimodal.families import language_config


class Style(Enum):
    OUTPUTS = auto()
    """A rank computes some of the outputs, and goes on with those alone."""
    GATHERED_OUTPUTS = auto()
    INPUTS = auto()
    """A rank is given some of the inputs, and the results are summed."""
    WHOLE_INPUTS = auto()
    """The same, but it is given all, and picks its own."""
    VOCABULARY = auto()
    EXPERTS = auto()


_STYLES = {
    "colwise": Style.OUTPUTS,
    "unit_colwise": Style.OUTPUTS,
    "colwise_gather_output": Style.GATHERED_OUTPUTS,
    "rowwise": Style.INPUTS,
    "rowwise_split_input": Style.WHOLE_INPUTS,
    "embedding_rowwise": Style.VOCABULARY,
    "ep_dispatch_experts": Style.EXPERTS,
}
# An expert's parameters follow their module, and the others matter only to training.
_NO_CUT = {"grouped_gemm", "replicate", "replicated_with_grad_allreduce"}
_KINDS = {Style.VOCABULARY: nn.Embedding, Style.EXPERTS: nn.Module}
_KEYS_AND_VALUES = (".k_proj", ".v_proj")


@dataclass(frozen=True, slots=True)
class Cut:
    style: Style
    kind: type[nn.Module]
    shapes: Mapping[str, torch.Size]
    """Of the module's parameters, whole."""
    parts: int
    """Fewer than the ranks if each of several holds the same key-value head."""


Plan = Mapping[str, Cut]
"""By the name of the module."""


def read_plan(stored: dict[str, Any], settings: RuntimeSettings, ranks: int) -> Plan:
    """From config.json alone. Raises `FatalError` if the model cannot be cut into `ranks`."""
    model = _skeleton(language_config(stored), settings)
    modules = dict(model.named_modules())
    styles = _styles(model, settings)
    if not {Style.INPUTS, Style.WHOLE_INPUTS} & set(styles.values()):
        raise cannot_shard(settings, _no_plan(model.config.model_type))
    config = model.config.get_text_config()
    queries = config.num_attention_heads
    keys = getattr(config, "num_key_value_heads", None) or queries
    if not isinstance(queries, int) or not isinstance(keys, int):
        raise cannot_shard(settings, "a model whose layers differ in their heads is not sharded")
    experts = {modules[name].num_experts for name in styles if styles[name] is Style.EXPERTS}
    _check_divides(settings, ranks, queries, keys, experts)
    plan = {}
    for name, style in styles.items():
        shapes = {key: each.shape for key, each in modules[name].named_parameters(recurse=False)}
        is_by_key = style is Style.OUTPUTS and name.endswith(_KEYS_AND_VALUES)
        plan[name] = Cut(
            style, type(modules[name]), shapes, min(keys, ranks) if is_by_key else ranks
        )
    return plan


def heads_divide(queries: int, keys: int, ranks: int) -> bool:
    return queries % ranks == 0 and (keys % ranks == 0 or ranks % keys == 0)


def _skeleton(fields: dict[str, Any], settings: RuntimeSettings) -> Any:
    family = fields["model_type"]
    # transformers' errors for a config that it cannot use have no common base.
    try:
        config = transformers.AutoConfig.for_model(**fields)
        with torch.device("meta"):
            return transformers.AutoModelForCausalLM.from_config(config)  # type: ignore[no-untyped-call]
    except Exception as error:
        cause = str(error).strip().partition("\n")[0][:200].rstrip(".")
        raise cannot_shard(settings, f"{_no_plan(family)} ({cause})") from error


def _styles(model: Any, settings: RuntimeSettings) -> dict[str, Style]:
    rules = {**model.tp_plan, **model.ep_plan}
    ends = {
        model.get_input_embeddings(): "embedding_rowwise",
        model.get_output_embeddings(): "colwise_gather_output",
    }
    styles = {}
    for name, part in (*model.named_modules(), *model.named_parameters()):
        # The two ends are often one matrix, so they are cut alike whatever the plan says.
        rule = ends.get(part) or rules.get(re.sub(r"\.\d+(?=\.|$)", ".*", name))
        if rule is None or rule in _NO_CUT:
            continue
        style = _STYLES.get(rule)
        if style is None or not isinstance(part, _KINDS.get(style, nn.Linear)):
            raise cannot_shard(
                settings,
                f"the plan for {model.config.model_type} models cuts {name} in a way ({rule}) that"
                " the built-in engine does not",
            )
        styles[name] = style
    return styles


def _check_divides(
    settings: RuntimeSettings, ranks: int, queries: int, keys: int, experts: set[int]
) -> None:
    def divides(count: int) -> bool:
        return heads_divide(queries, keys, count) and not any(each % count for each in experts)

    if divides(ranks):
        return
    what = f"{queries} attention heads and {keys} key-value heads"
    if heads_divide(queries, keys, ranks):
        what = f"{min(experts)} experts"
    *counts, last = (str(count) for count in range(1, queries + 1) if divides(count))
    choices = f"{', '.join(counts)} or {last}" if counts else last
    raise cannot_shard(
        settings, f"the model's {what} do not divide by {ranks}", remedy=f"Set it to {choices}"
    )


def _no_plan(family: str) -> str:
    return f"transformers has no plan for sharding a {family} model"
