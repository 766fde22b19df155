import numpy as np
import pytest
import torch
from torch.nn import functional

from wakeful_runtime.engine.ops.cpu.kernels import elementwise
from wakeful_runtime.engine.ops.cpu.kernels.kernel import buffer
from wakeful_runtime.engine.ops.cpu.kernels.thread_pool import Program

# More rows and columns than one task has, and a last vector that is not full.
ROWS, WIDTH = 19, 8192 + 21


def random_rows(width):
    rows = buffer(width)
    rows[:ROWS] = np.random.default_rng(width).standard_normal((ROWS, width)) * 40
    return rows


def gelu(x):
    return functional.gelu(x, approximate="tanh")


# The width of `y`, the kernel with its arguments after `x`, and the same in torch.
CASES = {
    "scale": (1, elementwise.scale, lambda y: [0.3], lambda x, y: x * 0.3),
    "soft cap": (1, elementwise.soft_cap, lambda y: [30.0], lambda x, y: (x / 30).tanh() * 30),
    "product": (WIDTH, elementwise.multiply, lambda y: [y, None], lambda x, y: x * y),
    "GELU gate": (
        WIDTH,
        elementwise.multiply,
        lambda y: [y, "gelu_pytorch_tanh"],
        lambda x, y: x * gelu(y),
    ),
    "one gate for a row": (
        1,
        elementwise.multiply,
        lambda y: [y, "sigmoid"],
        lambda x, y: x * y.sigmoid(),
    ),
}


@pytest.mark.parametrize(("width", "kernel", "more", "formula"), CASES.values(), ids=list(CASES))
def test_it_equals_torch_and_leaves_other_rows(pool, width, kernel, more, formula):
    x, y = random_rows(WIDTH), random_rows(width)
    expected = x[:ROWS].copy()
    expected[:-1] = formula(torch.tensor(x[: ROWS - 1]), torch.tensor(y[: ROWS - 1]))
    pool.run(Program([kernel(pool.target, x, *more(y))]), ROWS - 1)
    np.testing.assert_allclose(x[:ROWS], expected, rtol=1e-5, atol=1e-4)


def test_columns_are_copied_side_by_side(pool):
    x, out, ranges = random_rows(90), buffer(58), [range(40, 75), range(3), range(70, 90)]
    pool.run(Program([elementwise.copy_columns(pool.target, x, ranges, out)]), ROWS)
    np.testing.assert_array_equal(out, x[:, np.concatenate(ranges)])


def test_rows_of_another_width_are_refused(pool):
    with pytest.raises(ValueError, match="rows of 8 cannot be multiplied by rows of 4"):
        elementwise.multiply(pool.target, buffer(8), buffer(4), None)
