import numpy as np
import pytest

from tests.runtime.engine.ops.cpu.helpers import dense, filled, normal
from tests.runtime.engine.ops.experts import NUM_EXPERTS, ROUTINGS, expected_output
from wakeful_runtime.engine.ops.cpu.kernels.kernel import MAX_ROWS
from wakeful_runtime.engine.ops.cpu.kernels.matrix import STORAGE, Matrix, convert
from wakeful_runtime.engine.ops.cpu.kernels.quantize import Quantizer
from wakeful_runtime.engine.ops.cpu.kernels.target import host_target
from wakeful_runtime.engine.ops.cpu.kernels.thread_pool import Program, ThreadPool
from wakeful_runtime.engine.ops.cpu.moe import CpuExpertStack, ExpertWorkspace
from wakeful_runtime.engine.ops.moe import ClampedSwiGLU, Experts

HIDDEN, INTERMEDIATE = 75, 53
X, LOGITS = normal(MAX_ROWS, HIDDEN), normal(MAX_ROWS, NUM_EXPERTS, seed=1) * 2


class Layer:
    def __init__(self, pool, routing, format_="float32", activation="silu", own=None):
        self.pool, self.routing, self.format = pool, routing, format_
        self._quantize = Quantizer(pool, lambda _: None)
        own = own or range(NUM_EXPERTS)
        self.biases = normal(len(own), 2 * INTERMEDIATE), normal(len(own), HIDDEN)
        self.gate_up = [[self._matrix(INTERMEDIATE, HIDDEN, n + k) for k in (0, 99)] for n in own]
        self.down = [[self._matrix(HIDDEN, INTERMEDIATE, n)] for n in own]
        stacks = zip((self.gate_up, self.down), self.biases, strict=True)
        self.experts = Experts(*(CpuExpertStack(*x, pool.target) for x in stacks), activation, own)
        self._workspace = ExpertWorkspace(pool.target)

    def _matrix(self, outputs, inputs, seed):
        floats = normal(outputs, inputs, seed=seed) / np.float32(inputs**0.5)
        if self.format in STORAGE:
            return Matrix.of(convert(floats, self.format))
        return self._quantize(floats, self.format)

    def __call__(self, x, logits):
        """Returns the input plus the experts' sum."""
        rows, out, workspace = filled(x), filled(x), self._workspace
        calls = workspace.calls(
            lambda inputs: inputs.copy(rows), filled(logits), self.routing, self.experts, None
        )
        last = workspace.combine(self.routing, out, accumulate=True)
        self.pool.run(Program([*calls, last]), len(x))
        return out[: len(x)]

    def check(self, x, logits, tolerance=2e-5):
        stacks = ([np.vstack([*map(dense, n)]) for n in each] for each in (self.gate_up, self.down))
        options = {"activation": self.experts.activation, "own": self.experts.own}
        expected = expected_output(x, logits, self.routing, *stacks, biases=self.biases, **options)
        error = np.linalg.norm(self(x, logits) - x - expected, axis=1)
        assert error.max() < tolerance * np.linalg.norm(expected, axis=1).max()


@pytest.fixture(scope="module")
def host_pool():
    return ThreadPool(host_target(), threads=3)


@pytest.mark.parametrize("format_", ["bfloat16", "int4"])
def test_each_processor_computes_a_row_as_it_would_alone(pool, format_):
    layer = Layer(pool, ROUTINGS["sigmoid in groups"], format_)
    layer.check(X[:40], LOGITS[:40], tolerance=0.03)
    together = layer(X, LOGITS)
    for rows in (slice(0, 1), slice(100, 117), slice(255, 256)):
        np.testing.assert_array_equal(layer(X[rows], LOGITS[rows]), together[rows])


@pytest.mark.parametrize("routing", ROUTINGS.values(), ids=list(ROUTINGS))
def test_routers(host_pool, routing):
    Layer(host_pool, routing).check(X, LOGITS)


@pytest.mark.parametrize("activation", ["gelu_pytorch_tanh", ClampedSwiGLU(1.7, 0.8)], ids=str)
def test_activations(host_pool, activation):
    Layer(host_pool, ROUTINGS["softmax"], activation=activation).check(X[:9], LOGITS[:9])


def test_other_ranks_experts_add_nothing(host_pool):
    layer = Layer(host_pool, ROUTINGS["softmax"], own=range(7, 14))
    layer.check(X, LOGITS)
    elsewhere = np.arange(NUM_EXPERTS, dtype=np.float32)[None]
    np.testing.assert_array_equal(layer(X[:1], elsewhere), X[:1])


@pytest.mark.parametrize("routing", ROUTINGS.values(), ids=list(ROUTINGS))
def test_rows_that_have_overflowed_spoil_no_other(host_pool, routing):
    layer, logits = Layer(host_pool, routing), LOGITS.copy()
    logits[1::3], logits[2::6], logits[5::6] = np.nan, np.inf, -np.inf
    np.testing.assert_array_equal(layer(X, logits)[::3], layer(X, LOGITS)[::3])
