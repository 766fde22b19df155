"""Accounts for the KV cache in blocks, and finds prompts whose beginning was computed before.

A block is named by a digest of its tokens and of the block before it, so equal names mean equal
text from the first token on. Only full blocks are shared, and nobody writes to a full block.
"""

import hashlib
from array import array
from collections import OrderedDict
from dataclasses import dataclass, field


@dataclass(slots=True)
class SequenceBlocks:
    """One sequence's share of the cache."""

    scope: bytes = b""
    """What all its keys and values depend on beside its tokens. Scopes share nothing."""
    marks: list[tuple[int, bytes]] = field(default_factory=list)
    """What they depend on from some position on, such as a picture."""
    blocks: list[int] = field(default_factory=list)
    computed: int = 0
    """How many of the sequence's tokens the blocks hold."""
    digests: list[bytes] = field(default_factory=list)


class KVCacheManager:
    def __init__(self, block_count: int, block_size: int, *, shares_prefixes: bool = True) -> None:
        self.block_count = block_count
        self.block_size = block_size
        self._shares_prefixes = shares_prefixes
        self._users: dict[int, int] = {}
        self._by_digest: dict[bytes, int] = {}
        self._digest_of: dict[int, bytes] = {}
        # A block with no user is of one of three kinds.
        self._blank: list[int] = []
        self._idle: OrderedDict[int, None] = OrderedDict()  # Worth keeping. Oldest first.
        self._first_untouched = 0

    @property
    def used_count(self) -> int:
        return len(self._users)

    @property
    def idle_count(self) -> int:
        return len(self._idle)

    def match_prefix(
        self, table: SequenceBlocks, tokens: list[int], wanted: int | None = None
    ) -> int:
        """Skips the tokens that someone has computed already, and returns how many.

        It stops at the position whose output is `wanted`, which by default is the last.
        """
        if not self._shares_prefixes:
            return 0
        before, wanted = table.computed, len(tokens) - 1 if wanted is None else wanted
        for index in range(before // self.block_size, wanted // self.block_size):
            block = self._by_digest.get(self._digest(table, tokens, index))
            if block is None:
                break
            self._idle.pop(block, None)
            self._users[block] = self._users.get(block, 0) + 1
            if index < len(table.blocks):
                self._drop(table.blocks[index])
            table.blocks[index : index + 1] = [block]
            table.computed = (index + 1) * self.block_size
        return table.computed - before

    def allocate(self, table: SequenceBlocks, length: int, *, spare: int = 0) -> bool:
        """Gives the table room for `length` tokens, if that leaves `spare` blocks free."""
        missing = -(-length // self.block_size) - len(table.blocks)
        if missing <= 0:
            return True
        if missing + spare > self.block_count - self.used_count:
            return False
        table.blocks.extend(self._take() for _ in range(missing))
        return True

    def commit(self, table: SequenceBlocks, tokens: list[int], computed: int) -> None:
        """Records that `tokens[:computed]` are in the blocks for good, and offers the full ones."""
        filled = range(table.computed // self.block_size, computed // self.block_size)
        table.computed = computed
        for index in filled if self._shares_prefixes else ():
            digest = self._digest(table, tokens, index)
            if digest not in self._by_digest:
                self._by_digest[digest] = table.blocks[index]
                self._digest_of[table.blocks[index]] = digest

    def free(self, table: SequenceBlocks) -> None:
        # From the end, so that a prefix outlives what follows it.
        while table.blocks:
            self._drop(table.blocks.pop())
        table.computed = 0

    def _digest(self, table: SequenceBlocks, tokens: list[int], index: int) -> bytes:
        digests = table.digests
        while len(digests) <= index:
            parent = digests[-1] if digests else hashlib.blake2b(table.scope).digest()
            start = len(digests) * self.block_size
            content = array("I", tokens[start : start + self.block_size]).tobytes()
            for position, mark in table.marks:
                if start <= position < start + self.block_size:
                    content += mark
            digests.append(hashlib.blake2s(parent + content).digest())
        return digests[index]

    def _take(self) -> int:
        """An untouched block costs resident memory, so old prefixes alone may claim only half."""
        if self._blank:
            block = self._blank.pop()
        elif self._first_untouched < self.block_count and 2 * len(self._idle) <= self.block_count:
            block = self._first_untouched
            self._first_untouched += 1
        else:
            block, _ = self._idle.popitem(last=False)
            del self._by_digest[self._digest_of.pop(block)]
        self._users[block] = 1
        return block

    def _drop(self, block: int) -> None:
        self._users[block] -= 1
        if self._users[block]:
            return
        del self._users[block]
        if block in self._digest_of:
            self._idle[block] = None
        else:
            self._blank.append(block)
