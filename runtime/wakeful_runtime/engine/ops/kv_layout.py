"""Which block table each attention layer reads, and where in a block its keys and values lie."""

from collections.abc import Sequence

from wakeful_runtime.engine.kv_cache.spec import KVCacheGroup, group_layers
from wakeful_runtime.engine.ops.interface import AttentionSpec


class KVCacheLayout:
    """A block has one page for each layer of the largest group.

    The n-th layers of all groups use the same page, and so the same tensor. They never collide,
    because a block belongs to one group at a time.
    """

    def __init__(self, specs: Sequence[AttentionSpec]) -> None:
        self.specs = specs
        if len({(spec.num_kv_heads, spec.head_dim) for spec in specs}) == 1:
            self.groups = group_layers([spec.kv_cache for spec in specs])
        else:
            # Layers of different sizes cannot share pages, so they keep every token in one group.
            self.groups = (KVCacheGroup(layers=tuple(range(len(specs))), sliding_window=None),)
        self.group_of = {
            layer: index for index, group in enumerate(self.groups) for layer in group.layers
        }
        self.page_of = {
            layer: page for group in self.groups for page, layer in enumerate(group.layers)
        }
        self.pages = [specs[layer] for layer in max((g.layers for g in self.groups), key=len)]
        """For each page, the spec of a layer that has its size."""
