"""What the recurrent layers keep for a sequence.

Where attention keeps every token's keys and values, a recurrent layer keeps float32 states of one
size, however long the sequence is. A slot of the pool holds those of all such layers.
"""

import math
from collections.abc import Mapping
from typing import TypeAlias

Shape: TypeAlias = tuple[int, ...]

StateShapes: TypeAlias = Mapping[int, tuple[Shape, ...]]
"""The shapes of each recurrent layer's states on this rank, by the layer's index."""


def state_bytes(shapes: StateShapes) -> int:
    """The memory of one slot."""
    return 4 * sum(math.prod(shape) for layer in shapes.values() for shape in layer)
