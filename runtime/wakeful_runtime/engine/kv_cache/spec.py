"""What each attention layer keeps in the KV cache, and how the layers share one pool of blocks.

Layers with equal specs form groups, and a sequence has one block table for each group. A block
holds `block_size` tokens of one group's layers. All blocks are the same size, so any group can use
any block: those that a sliding window has left behind may go to full attention.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

# Each group costs a block table in every step. One group fewer is worth this much padding.
_PADDING_PER_GROUP = 0.02


@dataclass(frozen=True, slots=True)
class KVCacheSpec:
    """The keys and values that one attention layer keeps."""

    num_kv_heads: int
    head_dim: int
    sliding_window: int | None = None
    """With a window of `w`, position `p` attends to positions `p - w + 1` to `p`."""
    is_latent: bool = False
    """Whether the keys are the values too. Such a layer may take less memory than `width` says."""

    @property
    def width(self) -> int:
        """Proportional to the memory that a token takes."""
        return self.num_kv_heads * self.head_dim


@dataclass(frozen=True, slots=True)
class KVCacheGroup:
    """Layers with equal specs that share a block table."""

    layers: tuple[int, ...]
    """Indices of the model's layers. A layer's place within a block is its index in this tuple."""
    sliding_window: int | None


FULL_ATTENTION = (KVCacheGroup(layers=(), sliding_window=None),)
"""One table for all layers, which keeps every token. It lists none, as only a runner needs them."""


def group_layers(specs: Sequence[KVCacheSpec]) -> tuple[KVCacheGroup, ...]:
    """Splits the layers into few groups of nearly one size. A uniform model gets one group.

    A block has room for the largest group, so a smaller group leaves part of its blocks as padding.
    """
    layers_by_spec: dict[KVCacheSpec, list[int]] = defaultdict(list)
    for layer, spec in enumerate(specs):
        layers_by_spec[spec].append(layer)
    rooms = {
        spec.width * count
        for spec, layers in layers_by_spec.items()
        for count in range(1, len(layers) + 1)
    }

    def split(room: int) -> tuple[KVCacheGroup, ...]:
        return tuple(
            KVCacheGroup(tuple(layers[at : at + size]), spec.sliding_window)
            for spec, layers in layers_by_spec.items()
            for size in [max(room // spec.width, 1)]
            for at in range(0, len(layers), size)
        )

    return min(map(split, sorted(rooms)), key=lambda groups: _cost(groups, specs), default=())


def _cost(groups: Sequence[KVCacheGroup], specs: Sequence[KVCacheSpec]) -> float:
    """A short sequence pays for every group's padding, and a long one for full attention's."""

    def width(group: KVCacheGroup) -> int:
        return len(group.layers) * specs[group.layers[0]].width

    size = max(map(width, groups))

    def padding(chosen: Sequence[KVCacheGroup]) -> float:
        return size * len(chosen) / sum(map(width, chosen)) - 1 if chosen else 0

    full_attention = [group for group in groups if group.sliding_window is None]
    return padding(groups) + padding(full_attention) + _PADDING_PER_GROUP * len(groups)
