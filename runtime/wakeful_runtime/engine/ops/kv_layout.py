"""Which block table each attention layer reads, and where in a block its keys and values lie."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

from wakeful_runtime.engine.kv_cache.spec import group_layers
from wakeful_runtime.engine.ops.interface import AttentionSpec, AttentionSpecs

SizeOf = Callable[[AttentionSpec], int]
"""The memory that a layer takes in a block, in any unit."""


class Place(NamedTuple):
    page: int
    offset: int


class KVCacheLayout:
    """A block is divided into pages, and each page of all blocks together is one array.

    Groups use the same arrays. They never collide, because a block belongs to one group at a time.
    If all layers are of one shape, the n-th layers of all groups share a page. Otherwise no
    division suits every group, so a block is one page, in which a group's layers lie side by side.
    """

    def __init__(self, specs: AttentionSpecs) -> None:
        self.specs = dict(specs if isinstance(specs, Mapping) else enumerate(specs))
        self._owner_of = {
            layer: layer if spec.kv_source is None else spec.kv_source
            for layer, spec in self.specs.items()
        }
        owners = sorted(set(self._owner_of.values()))
        self.has_shared_layers = len(owners) < len(self.specs)
        kept = [self.specs[layer].kv_cache for layer in owners]
        self.is_uniform = len({replace(each, sliding_window=None) for each in set(kept)}) <= 1
        self.groups = tuple(
            replace(group, layers=tuple(owners[index] for index in group.layers))
            for group in group_layers(kept)
        )
        index_of = {layer: n for n, group in enumerate(self.groups) for layer in group.layers}
        self.group_of = {layer: index_of[owner] for layer, owner in self._owner_of.items()}

    def page_sizes(self, size_of: SizeOf) -> list[int]:
        sizes = [[size_of(self.specs[layer]) for layer in group.layers] for group in self.groups]
        largest = max(sizes, key=sum, default=[])
        return largest if self.is_uniform else [sum(largest)]

    def places(self, size_of: SizeOf) -> dict[int, Place]:
        """A layer that shares another's keys and values has that layer's place."""
        places = {}
        for group in self.groups:
            size = size_of(self.specs[group.layers[0]])
            for n, layer in enumerate(group.layers):
                places[layer] = Place(n, 0) if self.is_uniform else Place(0, n * size)
        return {layer: places[owner] for layer, owner in self._owner_of.items()}
