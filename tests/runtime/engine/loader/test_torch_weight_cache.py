"""Weights that the device quantized, at the next load."""

import pytest

from tests.runtime.engine.loader.starts import Starts

pytestmark = pytest.mark.slow

KINDS = [("llama", "int4"), ("llama", "fp8"), ("mixtral", "int8")]


@pytest.fixture
def start(tmp_path, monkeypatch):
    return Starts(tmp_path / "cache", monkeypatch)


@pytest.mark.parametrize(("family", "quantize"), KINDS)
def test_they_are_quantized_once_and_are_the_same_after(start, tiny, gpus, family, quantize):
    settings = {"quantize": quantize, "dtype": "bfloat16", "gpus": gpus}
    logits, info, has_made = start(tiny(family), **settings)
    assert has_made
    assert start(tiny(family), **settings) == (logits, info, False)


def test_each_format_and_each_kind_of_kernel_has_its_own_file(start, tiny, simulated, monkeypatch):
    made = []
    for kernels, quantize in [("torch", "int8"), ("torch", "fp8"), ("native", "int8")] * 2:
        monkeypatch.setenv("WAKEFUL_KERNELS", kernels)
        made.append(start(tiny("llama"), quantize=quantize)[2])
    assert (made, len(start.files)) == ([True] * 3 + [False] * 3, 3)
