"""Runs the recurrent layers of transformers' models over the engine's slots of state.

Each family has its own copy of a few functions, which are all that looks back along a sequence: the
causal convolution, Mamba's scans and the delta rule. Only those are replaced, so a layer's
projections still take all rows of a step at once.
"""

import sys
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from transformers.activations import ACT2FN

from wakeful_runtime.engine.ops.recurrent import ConvWeights
from wakeful_runtime.engine.ops.torch.mamba import selective_scan, state_space_duality
from wakeful_runtime.engine.ops.torch.recurrent import causal_conv1d
from wakeful_runtime.engine.runners.transformers.step import Step, current_step


def replace_scans(model: Any) -> None:
    for family in {sys.modules[type(module).__module__] for module in model.modules()}:
        for name, replacement in _replacements(family).items():
            original = getattr(family, name, None)
            if original and not isinstance(original, _WithinSteps):
                setattr(family, name, _WithinSteps(original, replacement))


class _WithinSteps:
    def __init__(self, original: Callable[..., Any], replacement: Callable[..., Any]) -> None:
        self.original, self._replacement = original, replacement

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if step := current_step.get():
            return self._replacement(step, *args, **kwargs)
        return self.original(*args, **kwargs)


def _replacements(family: ModuleType) -> dict[str, Callable[..., Any]]:
    """By the name of the original, whose arguments each takes after the step."""
    delta_rules = {
        "torch_chunk_gated_delta_rule": "torch_recurrent_gated_delta_rule",
        "chunk_kimi_delta_attention": "recurrent_kimi_delta_attention",
    }
    return {
        "causal_conv1d_forward": _convolve,
        "mamba_scan_forward": _mamba,
        "mamba2_scan_forward": _mamba2,
        **{name: partial(_delta_rule, family, name, one) for name, one in delta_rules.items()},
    }


def _convolve(
    step: Step,
    conv1d: Any,
    hidden_states: Tensor,
    cache: None,
    layer_idx: int,
    activation: str | None = None,
    **_: Any,
) -> Tensor:
    """`hidden_states` and the result are (1, channels, num_tokens)."""
    taps = conv1d.weight[:, 0].T.float().contiguous()
    advance = partial(causal_conv1d, ConvWeights(taps, conv1d.bias))
    out = step.scan((len(taps) - 1, taps.shape[1]), advance, hidden_states[0].T)
    activated: Tensor = ACT2FN[activation](out) if activation else out
    return activated.to(hidden_states.dtype).T[None]


def _mamba(
    step: Step,
    mixer: Any,
    x: Tensor,
    time_step: Tensor,
    b: Tensor,
    c: Tensor,
    gate: Tensor,
    *_: Any,
    **__: Any,
) -> Tensor:
    """`b` and `c` are (1, num_tokens, state_size), and the others (1, channels, num_tokens)."""
    rows, bias = x[0].T.float(), mixer.dt_proj.bias
    dt = functional.softplus(time_step[0].T.float() + (0 if bias is None else bias))
    advance = partial(selective_scan, -mixer.A_log.float().exp())
    out = step.scan(tuple(mixer.A_log.shape), advance, rows * dt, dt, b[0].float(), c[0].float())
    return out.addcmul_(rows, mixer.D).mul_(functional.silu(gate[0].T)).to(x.dtype).T[None]


def _mamba2(
    step: Step, mixer: Any, x: Tensor, b: Tensor, c: Tensor, dt: Tensor, *_: Any, **__: Any
) -> Tensor:
    """All are (1, num_tokens, width)."""
    groups = x.shape[1], mixer.n_groups, -1
    heads = x.float().reshape(*groups, mixer.head_dim)
    dt = functional.softplus(dt[0].float() + mixer.dt_bias).clamp_(*mixer.time_step_limit)
    log_decay = (dt * -mixer.A_log.float().exp()).view(groups)
    inputs = heads * dt.view(*groups, 1), log_decay, *(y.float().reshape(groups) for y in (b, c))
    out = step.scan((*heads.shape[1:], mixer.ssm_state_size), state_space_duality, *inputs)
    return out.addcmul_(heads, mixer.D.view(mixer.n_groups, -1, 1)).reshape(x.shape)


def _delta_rule(
    family: ModuleType,
    for_many: str,
    for_one: str,
    step: Step,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    g: Tensor,
    beta: Tensor,
    use_qk_l2norm_in_kernel: bool = False,
    **_: Any,
) -> tuple[Tensor, None]:
    """The family's own two functions take a state and return the next, so they do the work."""

    def advance(state: Tensor, q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor) -> Any:
        rule = getattr(family, for_one) if q.shape[1] == 1 else getattr(family, for_many).original
        options = {"output_final_state": True, "use_qk_l2norm_in_kernel": use_qk_l2norm_in_kernel}
        out, state = rule(q, k, v, g=g, beta=beta, initial_state=state, **options)
        return out, state.to(torch.float32)

    shape = value.shape[2], key.shape[3], value.shape[3]
    return step.scan(shape, advance, *(x[0] for x in (query, key, value, g, beta)))[None], None
