"""The blocks of the KV cache: how many sequences use each, and which are kept for their contents.

A block that nobody uses but that a later prompt may hit is *idle*. It stays in the prefix cache
until its memory is needed. The slots of recurrent state are a second such pool.
"""

from collections import OrderedDict, defaultdict
from collections.abc import Iterable


class BlockPool:
    def __init__(self, block_count: int) -> None:
        self.block_count = block_count
        self._ref_counts: dict[int, int] = {}
        self._cached: dict[int, dict[bytes, int]] = defaultdict(dict)
        """Blocks by group and then by hash."""
        self._keys: dict[int, tuple[int, bytes]] = {}
        # A block that is not in use is idle, or holds nothing of value, or was never written.
        self._idle: OrderedDict[int, None] = OrderedDict()  # in the order of eviction
        self._blank: list[int] = []
        self._first_untouched = 0

    @property
    def used_count(self) -> int:
        return len(self._ref_counts)

    @property
    def idle_count(self) -> int:
        return len(self._idle)

    @property
    def free_count(self) -> int:
        """Idle blocks count as free."""
        return self.block_count - len(self._ref_counts)

    def is_private(self, block: int) -> bool:
        """Whether its one user may overwrite it."""
        return self._ref_counts[block] == 1 and block not in self._keys

    def allocate(self) -> int:
        """Takes a block, of which the caller must know that one is free.

        An untouched block costs resident memory, so idle blocks may fill only half of the pool.
        """
        if self._blank:
            block = self._blank.pop()
        elif self._first_untouched < self.block_count and 2 * len(self._idle) <= self.block_count:
            block = self._first_untouched
            self._first_untouched += 1
        else:
            block, _ = self._idle.popitem(last=False)
            group, block_hash = self._keys.pop(block)
            del self._cached[group][block_hash]
        self._ref_counts[block] = 1
        return block

    def cache(self, block: int, group: int, block_hash: bytes) -> None:
        """Puts a full block in the prefix cache, unless an equal one is there."""
        if self._cached[group].setdefault(block_hash, block) == block:
            self._keys[block] = group, block_hash

    def uncache(self, group: int, block_hash: bytes) -> None:
        """Takes a block out of the prefix cache, if it is there. Its users keep it."""
        if (block := self._cached[group].pop(block_hash, None)) is None:
            return
        del self._keys[block]
        if block in self._idle:
            del self._idle[block]
            self._blank.append(block)

    def find(self, group: int, block_hash: bytes) -> int | None:
        return self._cached[group].get(block_hash)

    def lookup(self, group: int, block_hashes: Iterable[bytes]) -> list[int]:
        """Returns the cached blocks with these hashes, up to the first miss."""
        cached, hits = self._cached[group], []
        for block_hash in block_hashes:
            if (block := cached.get(block_hash)) is None:
                break
            hits.append(block)
        return hits

    def share(self, blocks: Iterable[int]) -> None:
        """Adds a reference to each of some cached blocks."""
        for block in blocks:
            self._idle.pop(block, None)
            self._ref_counts[block] = self._ref_counts.get(block, 0) + 1

    def free(self, blocks: Iterable[int], *, evict_first: bool = False) -> None:
        """Drops a reference to each block. By default the block freed last is evicted last."""
        for block in blocks:
            self._ref_counts[block] -= 1
            if self._ref_counts[block]:
                continue
            del self._ref_counts[block]
            if block in self._keys:
                self._idle[block] = None
                if evict_first:
                    self._idle.move_to_end(block, last=False)
            else:
                self._blank.append(block)
