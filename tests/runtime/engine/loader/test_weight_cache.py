"""Weights that a load had to make, at the next load."""

import os
import shutil

import pytest

from tests.runtime.engine.loader.starts import Starts
from tests.tiny_quantized import write_quantized
from wakeful_runtime.engine.loader import weight_cache

pytestmark = pytest.mark.slow


@pytest.fixture
def start(tmp_path, monkeypatch):
    return Starts(tmp_path / "cache", monkeypatch)


def test_each_kind_of_weights_is_made_once_and_is_the_same_after(start, tiny, tmp_path):
    gptq, _ = write_quantized(tiny("llama"), tmp_path / "gptq", "gptq", desc_act=True)
    cases = [
        (tiny("llama"), {"quantize": "int8"}),
        (tiny("llama"), {"quantize": "int4"}),
        (tiny("llama"), {"dtype": "bfloat16"}),
        (gptq, {}),
        (tiny("mixtral"), {"quantize": "int8"}),
    ]
    firsts = [start(folder, **settings) for folder, settings in cases]
    assert all(has_made for *_, has_made in firsts)
    for (folder, settings), (logits, info, _) in zip(cases, firsts, strict=True):
        assert start(folder, **settings) == (logits, info, False)
    assert start(gptq, maps_weights=False) == (*firsts[3][:2], False)
    assert not start(tiny("llama"))[2]
    assert len(start.files) == len(cases)


DAMAGES = {
    "emptied": lambda content: b"",
    "cut short": lambda content: content[: len(content) // 2],
    "a lost block": lambda content: content[:4096] + bytes(4096) + content[8192:],
    "a flipped bit": lambda content: content[:999] + bytes([content[999] ^ 4]) + content[1000:],
    "in its index": lambda content: content.replace(b'"offset": 0,', b'"offset": 8,'),
}


@pytest.mark.parametrize("damage", DAMAGES.values(), ids=DAMAGES)
def test_a_damaged_file_is_made_anew(start, tiny, damage, caplog):
    first = start(tiny("llama"), quantize="int8")
    [file] = start.files
    whole = file.read_bytes()
    file.write_bytes(damage(whole))
    assert start(tiny("llama"), quantize="int8") == first
    assert "cannot be used" in caplog.text
    assert file.read_bytes() == whole


def test_other_weights_or_other_code_replace_the_file(start, tiny, tmp_path, monkeypatch):
    folder = shutil.copytree(tiny("llama"), tmp_path / "model")
    logits, *_ = start(folder, quantize="int8")
    before = (file := folder / "model.safetensors").stat()
    file.write_bytes((tiny("llama", seed=1) / file.name).read_bytes())
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert start(folder, quantize="int8")[0] != logits
    monkeypatch.setattr(weight_cache, "code_digest", lambda: "a new release")
    assert [start(folder, quantize="int8")[2] for _ in range(2)] == [True, False]
    assert len(start.files) == 1


def test_a_cache_that_cannot_be_written_costs_only_time(start, tiny):
    start.root.write_text("not a folder")
    first = start(tiny("llama"), quantize="int8")
    assert start(tiny("llama"), quantize="int8") == first
