from itertools import pairwise

import numpy as np
import pytest

from wakeful_runtime.engine.runner import ImageEmbeddings, ScheduledTokens
from wakeful_runtime.engine.runners.image_inputs import last_visible, mrope_positions


def image(start, count, **fields):
    return ImageEmbeddings(b"", start + np.arange(count), np.zeros((count, 1)), **fields)


def in_step(function, images, start, end):
    """Returns the sequence's own rows, which follow those of one with no image."""
    batch = [ScheduledTokens(0, [1, 1], 5, [], 0)]
    batch += [ScheduledTokens(1, [1] * (end - start), start, [], 0, images=images)]
    positions = np.array([5, 6, *range(start, end)])
    result = function(batch, positions)
    result = positions if result is None else result
    assert (result[..., :2] == [5, 6]).all()
    return result[..., 2:]


# Each token's time, height and width.
POSITIONS = {
    "two rows of three": ([(1, 6, 3)], "000 111 112 113 121 122 123 444 555"),
    "two images": ([(0, 4, 2), (5, 2, 1)], "000 001 010 011 222 333 343 555"),
    "cut within a row": ([(-5, 9, 3)], "002 010 011 012 333"),
    "cut within its last row": ([(-7, 9, 3)], "000 001 222"),
    "cut off": ([(-9, 9, 3)], "000 111"),
}


@pytest.mark.parametrize(("layouts", "expected"), POSITIONS.values(), ids=list(POSITIONS))
def test_multimodal_positions_in_chunks_of_any_size(layouts, expected):
    images = [image(start, count, mrope_width=width) for start, count, width in layouts]
    length = len(expected.split())
    for size in range(1, length + 1):
        chunks = pairwise([*range(0, length, size), length])
        steps = [in_step(mrope_positions, images, start, end) for start, end in chunks]
        positions = np.hstack([np.broadcast_to(x, (3, x.shape[-1])) for x in steps])
        assert " ".join("".join(map(str, each)) for each in positions.T) == expected


def test_a_token_of_an_image_sees_all_of_it():
    images = [image(start, 3, is_bidirectional=True) for start in (-1, 3)]
    assert in_step(last_visible, images, 0, 7).tolist() == [1, 1, 2, 5, 5, 5, 6]
    assert in_step(last_visible, images, 4, 7).tolist() == [5, 5, 6]
    with pytest.raises(ValueError, match="end inside an image"):
        in_step(last_visible, images, 0, 5)
