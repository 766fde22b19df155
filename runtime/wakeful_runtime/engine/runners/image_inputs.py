"""What images change in a step's inputs: embeddings, RoPE positions and attention.

All of it follows from a sequence's images and the positions of its tokens. So it is the same
however the sequence came to this step: in chunks, from the prefix cache, or after preemption.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from wakeful_runtime.engine.ops.batch import ImageRows
from wakeful_runtime.engine.runner import ScheduledTokens


def image_rows(scheduled: Sequence[ScheduledTokens]) -> ImageRows:
    """Leaves out the parts of an image that lie outside the scheduled tokens."""
    found = []
    for seq, rows in _with_images(scheduled):
        for image in seq.images:
            first, end = np.searchsorted(image.positions, (seq.start, _end(seq)))
            if first < end:
                own_rows = image.positions[first:end] + (rows.start - seq.start)
                found.append((own_rows, image.vectors[first:end]))
    return found


def mrope_positions(
    scheduled: Sequence[ScheduledTokens], positions: NDArray[np.int64]
) -> NDArray[np.int64] | None:
    """Returns `InputBatch.mrope_positions`.

    An image's tokens have one time, and count their rows and columns from it. The text goes on
    after the largest of these, so it is shifted back from its position in the sequence.
    """
    result = None
    for seq, rows in _with_images(scheduled):
        shift = 0
        for image in seq.images:
            span = image.span
            if not (image.mrope_width and span) or span.start >= _end(seq):
                continue
            if result is None:
                result = np.tile(positions, (3, 1))
            own = result[:, rows]
            # Truncation may have cut off the image's first rows, and part of another.
            width = min(image.mrope_width, len(span))
            missing = -len(span) % width
            first, end = max(span.start - seq.start, 0), max(span.stop - seq.start, 0)
            if first < end:
                row, column = np.divmod(positions[rows][first:end] - span.start + missing, width)
                own[:, first:end] = span.start - shift + np.stack([0 * row, row, column])
            saved = len(span) - max(width, (len(span) + missing) // width)
            own[:, end:] -= saved
            shift += saved
    return result


def last_visible(
    scheduled: Sequence[ScheduledTokens], positions: NDArray[np.int64]
) -> NDArray[np.int64] | None:
    """Returns `InputBatch.last_visible`."""
    result = None
    for seq, rows in _with_images(scheduled):
        for span in (image.span for image in seq.images if image.is_bidirectional):
            if span.start < _end(seq) < span.stop:
                raise ValueError(f"the tokens of sequence {seq.sequence_id} end inside an image")
            if span and seq.start < span.stop <= _end(seq):
                if result is None:
                    result = positions.copy()
                first = max(span.start - seq.start, 0)
                result[rows][first : span.stop - seq.start] = span.stop - 1
    return result


def _with_images(scheduled: Sequence[ScheduledTokens]) -> Iterator[tuple[ScheduledTokens, slice]]:
    """The sequences that have images, each with its rows of the step."""
    end = 0
    for seq in scheduled:
        end += len(seq.token_ids)
        if seq.images:
            yield seq, slice(end - len(seq.token_ids), end)


def _end(seq: ScheduledTokens) -> int:
    return seq.start + len(seq.token_ids)
