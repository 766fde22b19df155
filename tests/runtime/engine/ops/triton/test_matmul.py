import numpy as np
import pytest
import torch

from tests.runtime.engine.ops.triton.compiler import assert_compiles, variants
from tests.runtime.engine.ops.triton.interpreter import interpreted
from tests.runtime.engine.ops.triton.launches import A100, H100, recorded
from tests.runtime.engine.ops.triton.schemes import SCHEMES, empty, without_values
from wakeful_runtime.engine.ops.packed import VALUES
from wakeful_runtime.engine.ops.torch import cuda
from wakeful_runtime.engine.ops.torch.packed_linear import PackedLinearMethod
from wakeful_runtime.engine.ops.torch.tiled import BITS, Scheme, TiledWeight
from wakeful_runtime.engine.ops.triton import matmul
from wakeful_runtime.engine.ops.triton.matmul import Matmul, SortedPairs, random_weight

pytestmark = pytest.mark.slow

DTYPES = [torch.bfloat16, torch.float16]
every_scheme = pytest.mark.parametrize("scheme", SCHEMES.values(), ids=list(SCHEMES))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("element", BITS)
def test_every_code_has_its_exact_value(kernel_device, element, dtype):
    codes = (np.arange(3 * 128).reshape(3, 128) * 7 + [[0], [0], [1]]) % 2 ** BITS[element]
    codes[np.abs(VALUES[element][codes]) > 448] = 0
    weight = TiledWeight.by_channel(element, torch.tensor(codes, dtype=torch.uint8), torch.ones(3))
    multiply = Matmul(Scheme(element), weight.to(kernel_device), 128)
    out = multiply(torch.eye(128, dtype=dtype, device=kernel_device))
    np.testing.assert_array_equal(out.float().cpu().T, VALUES[element][codes])


@every_scheme
def test_odd_shapes_with_a_bias_and_a_residual(kernel_device, scheme):
    seed = list(SCHEMES.values()).index(scheme)
    sizes, generator = np.random.default_rng(seed), torch.Generator().manual_seed(seed)
    for dtype, count in zip(DTYPES * 2, (1, 3, 17, 70), strict=True):
        outputs, inputs = int(sizes.integers(1, 150)), int(sizes.integers(1, 400))
        weight, dense = random_weight(scheme, (outputs, inputs), dtype, seed)
        matrix = PackedLinearMethod(scheme, weight.to(kernel_device), inputs, dtype)
        x, bias, residual = (
            torch.randn(shape, generator=generator).to(dtype)
            for shape in ((count, inputs + 3), (outputs,), (count, outputs))
        )
        # Neither aligned nor contiguous.
        rows, bias = x.to(kernel_device)[:, 3:], bias * dense.std().item()
        expected = x[:, 3:].float() @ dense.T + bias
        cuda.check_close(
            matrix(rows, bias.to(kernel_device)).cpu().T.reshape(1, -1),
            expected.T.reshape(1, -1),
            0.01,
        )
        residual *= expected.std().item()
        out = residual.to(kernel_device, copy=True)
        matrix.add_to(out, rows, bias.to(kernel_device))
        cuda.check_close(out.cpu().view(1, -1), (residual + expected).view(1, -1), 0.01)


def test_the_check_passes(kernel_device):
    """The interpreter is slow, so only a card checks them all."""
    for scheme in SCHEMES.values() if kernel_device.type == "cuda" else [SCHEMES["act-order"]]:
        matmul.check(kernel_device, torch.bfloat16, scheme)


def test_the_check_splits_with_each_block_and_finds_a_counter_that_is_not_zero(monkeypatch):
    with interpreted(card=A100) as launches:
        matmul.check(torch.device("cpu"), torch.float16, SCHEMES["int4"])
        assert {(x.options["block_m"], x.grid[1]) for x in launches} == {(16, 2), (64, 2)}
        monkeypatch.setattr(Matmul, "_counters", torch.ones(8, dtype=torch.int32))
        with pytest.raises(ArithmeticError):
            matmul.check(torch.device("cpu"), torch.float16, SCHEMES["int8"])


def test_float32_is_refused():
    with pytest.raises(NotImplementedError, match="needs dtype float16 or bfloat16"):
        matmul.check(torch.device("cpu"), torch.float32, SCHEMES["int8"])


def kernel(name, outputs, inputs):
    return Matmul(SCHEMES[name], without_values(SCHEMES[name], outputs, inputs), inputs)


def test_an_8b_model_fills_the_card_with_three_binaries():
    shapes = (6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336)
    with recorded() as launches:
        for shape in shapes:
            multiply = kernel("int4", *shape)
            for count in (1, 2, 16, 17, 64, 200, 256, 8191):
                multiply(empty(count, shape[1]), residual=empty(count, shape[0]))
                multiply(empty(count, shape[1]))
    assert len(variants(launches, H100)) == 3
    assert min(np.prod(each.grid) for each in launches) >= 96


def assert_no_detours(compiled):
    """The weights go from the prefetched words to the tensor cores without leaving registers."""
    for each in compiled:
        loop = each.asm["ttgir"].partition("scf.for")[2].partition("scf.yield")[0]
        assert "async_copy_global_to_local" in loop
        assert "tt.load" not in loop
        assert "#blocked" not in "".join(x for x in loop.splitlines() if "convert_layout" in x)


def test_it_compiles(card):
    """Each format has the block in which it needs most registers or shared memory."""
    rows = {"int4": 1, "int8": 256, "AWQ": 64, "FP8 in blocks": 256, "NVFP4": 64}

    def work():
        for name, count in rows.items():
            kernel(name, 6144, 4096)(empty(count, 4096))

    assert_no_detours(assert_compiles(work, card))


def test_act_order_and_experts_compile(card):
    def work():
        kernel("act-order", 4096, 4096)(empty(1, 4096, dtype=torch.float16))
        routed = SortedPairs(empty(4 * 8192, dtype=torch.int32), empty(129, dtype=torch.int32))
        kernel("MXFP4", 5760, 2880)(empty(8192, 2880), empty(128, 5760), routed=routed)
        Matmul(Scheme("float"), empty(128, 1536, 2048), 2048)(empty(8192, 2048), routed=routed)

    assert len(assert_compiles(work, card)) == 3
