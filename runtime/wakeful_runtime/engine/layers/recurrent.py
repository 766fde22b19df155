"""The base class of the layers that carry a state from each token to the next."""

from wakeful_runtime.engine.layers.module import Module
from wakeful_runtime.engine.ops.state_layout import Shape


class RecurrentLayer(Module):
    layer: int
    state_shapes: tuple[Shape, ...]
    """What it keeps for each sequence on this rank. The runner builds the state pool from it."""
