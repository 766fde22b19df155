"""The inputs of one step as arrays. The scheduled tokens of all sequences are its rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

BLOCK_SIZE = 16
NO_STATE = -1

ImageRows = Sequence[tuple[NDArray[np.int64], NDArray[np.float32]]]
"""For each image in a step: the rows of its placeholders, and their embeddings."""


@dataclass(frozen=True, slots=True)
class InputBatch:
    token_ids: NDArray[np.int64]
    """Shaped (num_tokens,), as are `positions` and `seq_indices`."""
    positions: NDArray[np.int64]
    seq_indices: NDArray[np.int64]
    """The sequence that each row belongs to, as an index into this batch."""
    query_start_loc: NDArray[np.int64]
    """Sequence `i` has the rows from `query_start_loc[i]` up to `query_start_loc[i + 1]`."""
    block_tables: NDArray[np.int64]
    """Shaped (num_groups, num_seqs, max_blocks), and padded with zeros."""
    logits_rows: NDArray[np.int64]
    hidden_state_rows: NDArray[np.int64]
    lora_scales: NDArray[np.float32]
    """Each row's scale for each adapter, shaped (num_tokens, num_adapters).

    At most one of a row's is not zero. If no row has an adapter, there are no columns.
    """
    images: ImageRows = ()
    mrope_positions: NDArray[np.int64] | None = None
    """Each row's time, height and width for multimodal RoPE, shaped (3, num_tokens).

    None means that all three equal `positions`, as they do until a sequence has had an image.
    """
    last_visible: NDArray[np.int64] | None = None
    """The last position that each row attends to, in layers with `has_bidirectional_images`.

    It is the last of the row's image, which must be in this step, or else the row's own position.
    None means that it is every row's own.
    """
    state_reads: NDArray[np.int64] | None = None
    """The slot of recurrent state that each sequence starts from, or `NO_STATE` for zeros.

    Shaped (num_seqs,). Like `state_writes`, it is None for a model with no recurrent layers.
    """
    state_writes: NDArray[np.int64] | None = None
    """The slot that gets the state after each row, or `NO_STATE`. Shaped (num_tokens,).

    A sequence's last row always has one, which may be the slot that the sequence reads.
    """

    @property
    def uses_lora(self) -> bool:
        return bool(self.lora_scales.shape[1])
