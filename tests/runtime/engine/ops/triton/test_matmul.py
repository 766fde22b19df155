import numpy as np
import pytest
import torch

from tests.runtime.engine.ops.triton.compiler import assert_compiles, variants
from tests.runtime.engine.ops.triton.interpreter import interpreted
from tests.runtime.engine.ops.triton.launches import A100, H100, recorded
from wakeful_runtime.engine.ops.packed import VALUES
from wakeful_runtime.engine.ops.torch import cuda
from wakeful_runtime.engine.ops.torch.packed_linear import PackedLinearMethod
from wakeful_runtime.engine.ops.torch.tiled import BITS, Scheme, TiledWeight
from wakeful_runtime.engine.ops.triton import matmul
from wakeful_runtime.engine.ops.triton.matmul import Matmul, SortedPairs, random_weight

SCHEMES = {
    "int8": Scheme("int8"),
    "int4": Scheme("uint4", 32),
    "fp8": Scheme("e4m3"),
    "AWQ": Scheme("uint4", 128),
    "act-order": Scheme("uint4", 128, is_reordered=True),
    "int8 in groups": Scheme("int8", 64),
    "FP8 in blocks": Scheme("e4m3", 128),
    "MXFP8": Scheme("e4m3", 32, has_byte_scales=True),
    "MXFP4": Scheme("e2m1", 32, has_byte_scales=True),
    "NVFP4": Scheme("e2m1", 16, has_byte_scales=True),
}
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


@pytest.mark.parametrize("name", ["int8", "act-order", "NVFP4"])
def test_the_check_passes(kernel_device, name):
    matmul.check(kernel_device, torch.bfloat16, SCHEMES[name])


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


def empty(*shape, dtype=torch.bfloat16):
    return torch.empty(shape, dtype=dtype, device="meta")


def without_values(scheme, outputs, inputs, dtype=torch.bfloat16):
    codes = empty(outputs, inputs, dtype=torch.uint8)
    scales = empty(outputs, inputs // (scheme.group_size or inputs), dtype=torch.float32)
    if not scheme.group_size:
        return Matmul(scheme, TiledWeight.by_channel(scheme.element, codes, scales), inputs)
    weight = TiledWeight.by_group(scheme, dtype, codes, scales, scales)
    order = empty(inputs, dtype=torch.int32) if scheme.is_reordered else None
    return Matmul(scheme, weight._replace(order=order), inputs)


def test_an_8b_model_fills_the_card_with_three_binaries():
    shapes = (6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336)
    with recorded() as launches:
        for shape in shapes:
            multiply = without_values(SCHEMES["int4"], *shape)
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


@pytest.mark.slow
@pytest.mark.parametrize("name", ["int8", "int4", "AWQ", "FP8 in blocks", "NVFP4"])
def test_it_compiles(card, name):
    multiply = without_values(SCHEMES[name], 6144, 4096)
    assert_no_detours(
        assert_compiles(lambda: [multiply(empty(n, 4096)) for n in (1, 64, 256)], card)
    )


@pytest.mark.slow
def test_act_order_and_experts_compile(card):
    def work():
        without_values(SCHEMES["act-order"], 4096, 4096, half)(empty(1, 4096, dtype=half))
        mxfp4, bounds = without_values(SCHEMES["MXFP4"], 5760, 2880), empty(129, dtype=torch.int32)
        floats = Matmul(Scheme("float"), empty(128, 1536, 2048), 2048)
        for count in (1, 8192):
            routed = SortedPairs(empty(4 * count, dtype=torch.int32), bounds)
            mxfp4(empty(count, 2880), empty(128, 5760), routed=routed)
            floats(empty(count, 2048), routed=routed)

    half = torch.float16
    assert len(assert_compiles(work, card)) == 5
