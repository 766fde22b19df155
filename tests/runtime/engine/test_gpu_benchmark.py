import os
import sys
from unittest.mock import patch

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


def test_a_tiny_model_goes_through_all_of_it(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(gpu, "_STREAMS", 3)
    monkeypatch.setattr(gpu, "_in_new_process", lambda work, *arguments: work(*arguments))
    monkeypatch.setattr(sys, "argv", ["gpu", "--tiny", "--runs", "1", "--quantize", "int8"])
    with patch.dict(os.environ):
        gpu.main()
    rows = [row.strip("| ").split(" | ") for row in capsys.readouterr().out.splitlines()[4:]]
    assert {what: target[0].partition(":")[0] for what, _, *target in rows if target} == {
        "bfloat16: one stream": "80%",
        "A standby to the first token": "3 s",
        "int8: one stream": "80%",
        "int8: one stream, to 16 bits": "over 1",
        "int8: 3 streams": "0.9",
    }
