"""Routed experts in plain NumPy, a row and an expert at a time, and the routers to try."""

import numpy as np

from tests.runtime.engine.ops.cpu.helpers import normal
from wakeful_runtime.engine.ops.moe import ClampedSwiGLU, Routing, RoutingSpec

NUM_EXPERTS = 21
_BIAS, _SCALES = normal(NUM_EXPERTS, seed=7) / 2, normal(NUM_EXPERTS, seed=8)
_GROUPED = {"scale": 2.5, "eps": 0.1, "num_groups": 7, "top_k_groups": 2}
ROUTINGS = {
    "softmax": Routing(RoutingSpec(NUM_EXPERTS, 3)),
    "one expert, not renormalized": Routing(RoutingSpec(NUM_EXPERTS, 1, renormalize=False)),
    "every expert, scaled": Routing(RoutingSpec(NUM_EXPERTS, NUM_EXPERTS), None, _SCALES),
    "sigmoid in groups": Routing(RoutingSpec(NUM_EXPERTS, 4, "sigmoid", **_GROUPED), _BIAS),
}


def choose(logits, routing):
    """Returns one row's weights by expert."""
    spec, powers = routing.spec, np.exp(logits.astype(np.float64))
    scores = powers / (powers.sum() if spec.scoring == "softmax" else 1 + powers)
    keys = scores + (0 if routing.correction_bias is None else routing.correction_bias)
    groups = np.split(np.arange(spec.num_experts), spec.num_groups)
    groups.sort(key=lambda group: -np.sort(keys[group])[-2:].sum())
    allowed = np.concatenate(groups[: spec.top_k_groups])
    chosen = sorted(allowed, key=lambda expert: -keys[expert])[: spec.top_k]
    factor = spec.scale / (scores[chosen].sum() + spec.eps if spec.renormalize else 1)
    scales = np.ones(len(scores)) if routing.expert_scales is None else routing.expert_scales
    return {expert: scores[expert] * factor * scales[expert] for expert in chosen}


def expected_output(x, logits, routing, gate_up, down, *, activation="silu", own=None, biases=None):
    """`gate_up` and `down` have a matrix for each expert in `own`."""
    own, out = own or range(routing.spec.num_experts), np.zeros(x.shape)
    for row in range(len(x)):
        for expert, weight in choose(logits[row], routing).items():
            if expert in own:
                n = own.index(expert)
                first, second = (each[n] for each in biases) if biases else (0, 0)
                hidden = _activate(gate_up[n] @ x[row] + first, activation)
                out[row] += weight * (down[n] @ hidden + second)
    return out


def _activate(x, activation):
    if isinstance(activation, ClampedSwiGLU):
        limit = activation.limit
        gate, up = np.minimum(x[::2], limit), x[1::2].clip(-limit, limit)
        return gate / (1 + np.exp(-activation.alpha * gate)) * (up + 1)
    gate, up = np.split(x, 2)
    if activation == "silu":
        return gate / (1 + np.exp(-gate)) * up
    return gate / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (gate + 0.044715 * gate**3))) * up
