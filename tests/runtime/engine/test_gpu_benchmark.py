import sys

import pytest
import torch

from benchmarks import gpu

pytestmark = pytest.mark.slow


def test_without_a_gpu_it_says_that_nothing_was_measured(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(sys, "argv", ["gpu"])
    gpu.main()
    output = capsys.readouterr().out
    assert output == f"Not measured: torch {torch.__version__} sees no CUDA device.\n"


def test_a_tiny_model_goes_through_all_of_it(gpus, monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(gpus))
    monkeypatch.setattr(gpu, "_STREAMS", 3)
    monkeypatch.setattr(sys, "argv", ["gpu", "--tiny", "--runs", "1", "--quantize", "int8"])
    gpu.main()
    summary, _, _, _, *rows = capsys.readouterr().out.splitlines()
    assert " in int8, and the cache " in summary
    assert [row.split(" | ")[-1].partition(",")[0] for row in rows] == ["0.6", "5", "5"]
